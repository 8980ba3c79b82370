#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/kernels/attention_head.h"
#include "runtime/cpu/kernels/position_embedding.h"
#include "runtime/cpu/threads.h"

namespace tutti::cpu {
namespace {

// Threads take whole heads, in rounds. In a last round with threads to spare, several take turns at one head's blocks
// of queries.
template <class T, bool kGradient>
class AttentionKernel : public Kernel {
 public:
  explicit AttentionKernel(const ops::AttentionSizes& size)
      : size_(size), heads_(size.samples * size.heads), scratch_count_(Scratch(size, kGradient).count) {
    const std::int64_t left = heads_ % threads_;
    if (left > 0) sharers_ = std::clamp<std::int64_t>(threads_ / left, 1, ceil_div(size.steps, kBlock));
    whole_heads_ = sharers_ == 1 ? heads_ : heads_ - left;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return std::min(heads_ * sharers_, threads_) * scratch_count_ * sizeof(T);
  }

  void run(const Operands& operands) override {
    parallel_ranges(whole_heads_, 1, [&](Range heads, int part) {
      for (std::int64_t head = heads.begin; head < heads.end; ++head) {
        run_turns(operands, head, 0, 1, scratch_of(operands, part));
        if (kGradient) store_sums(operands, head, {0, size_.steps}, part, 1);
      }
    });
    const std::int64_t tasks = (heads_ - whole_heads_) * sharers_;  // each has a scratch of its own
    const auto for_each_task = [&](auto body) {
      parallel_ranges(tasks, 1, [&](Range own, int /*part*/) {
        for (std::int64_t task = own.begin; task < own.end; ++task)
          body(task, whole_heads_ + task / sharers_, task % sharers_);
      });
    };
    for_each_task([&](std::int64_t task, std::int64_t head, std::int64_t sharer) {
      run_turns(operands, head, sharer, sharers_, scratch_of(operands, task));
    });
    if (!kGradient) return;
    for_each_task([&](std::int64_t task, std::int64_t head, std::int64_t sharer) {
      store_sums(operands, head, share_of(size_.steps, sharer, sharers_), task - sharer, sharers_);
    });
  }

 private:
  using Scratch = AttentionScratch<T>;
  static constexpr std::int64_t kBlock = Scratch::kBlock;

  [[nodiscard]] Scratch scratch_of(const Operands& operands, std::int64_t part) const {
    return {size_, kGradient, reinterpret_cast<T*>(operands.workspace) + part * scratch_count_};
  }

  // The turns go back and forth among the sharers, since under a causal mask later blocks are more work.
  void run_turns(const Operands& operands, std::int64_t index, std::int64_t sharer, std::int64_t sharers,
                 const Scratch& scratch) const {
    if constexpr (kGradient) {
      for (T* sums : {scratch.key_sums, scratch.value_sums}) std::fill_n(sums, size_.steps * scratch.stride, T(0));
    }
    vectorized([&](auto bytes) {
      const AttentionHead<T, decltype(bytes)::value> head(size_, operands, index, scratch);
      for (std::int64_t turn = 0;; ++turn) {
        const std::int64_t first = (turn * sharers + (turn % 2 == 0 ? sharer : sharers - 1 - sharer)) * kBlock;
        if (first >= size_.steps) return;
        const Range block{first, std::min(first + kBlock, size_.steps)};
        if constexpr (kGradient) {
          head.differentiate(block);
        } else {
          head.attend(block);
        }
      }
    });
  }

  // Adds up the gradients of a head's keys and values over its sharers.
  void store_sums(const Operands& operands, std::int64_t head, Range steps, std::int64_t first_part,
                  std::int64_t sharers) const {
    const Scratch scratch = scratch_of(operands, first_part);
    T* start =
        operands.out<T>(0) + head / size_.heads * size_.steps * 3 * size_.width + head % size_.heads * size_.head_width;
    vectorized([&, width = size_.head_width](auto) {
      for (std::int64_t step = steps.begin; step < steps.end; ++step) {
        for (const int part : {1, 2}) {
          const T* sums = (part == 1 ? scratch.key_sums : scratch.value_sums) + step * scratch.stride;
          T* to = start + (3 * step + part) * size_.width;
          for_lanes(0, width, [=](std::int64_t i) { to[i] = sums[i]; });
          for (std::int64_t sharer = 1; sharer < sharers; ++sharer) {
            for_lanes(0, width, [=, more = sums + sharer * scratch_count_](std::int64_t i) { to[i] += more[i]; });
          }
        }
      }
    });
  }

  ops::AttentionSizes size_;
  std::int64_t heads_;  // of all samples
  std::int64_t scratch_count_;
  std::int64_t threads_ = thread_count();
  std::int64_t sharers_ = 1;
  std::int64_t whole_heads_ = 0;
};

template <class T, class OpType>
KernelPointer attention(const OpType& /*op*/, const KernelRequest& request) {
  using Pass = AttentionKernel<T, std::is_same_v<OpType, ops::AttentionGradient>>;
  return std::make_unique<Pass>(ops::AttentionSizes(request.graph, request.node));
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table.add<ops::Attention>(attention<float>, attention<double>);
  table.add<ops::AttentionGradient>(attention<float>, attention<double>);
  add_position_embedding_kernels(table);
}

}  // namespace tutti::cpu
