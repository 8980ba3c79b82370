#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/kernels/attention_head.h"
#include "runtime/cpu/kernels/position_embedding.h"
#include "runtime/cpu/threads.h"

namespace tutti::cpu {
namespace {

// Threads take whole heads. If there are threads to spare, several take turns at one head's blocks of queries.
template <class T, bool kGradient>
class AttentionKernel : public Kernel {
 public:
  explicit AttentionKernel(const ops::AttentionSizes& size)
      : size_(size),
        heads_(size.samples * size.heads),
        sharers_(std::clamp<std::int64_t>(thread_count() / heads_, 1, ceil_div(size.steps, kBlock))),
        scratch_count_(Scratch(size, kGradient).count) {}

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return std::min<std::int64_t>(heads_ * sharers_, thread_count()) * scratch_count_ * sizeof(T);
  }

  void run(const Operands& operands) override {
    parallel_ranges(heads_ * sharers_, 1, [&](Range tasks, int part) {
      const Scratch scratch = scratch_of(operands, part);
      for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
        run_task(operands, task, scratch);
        if (kGradient && sharers_ == 1) store_sums(operands, task, {0, size_.steps}, part);
      }
    });
    if (!kGradient || sharers_ == 1) return;
    // Each task had a thread, and so a scratch, of its own.
    parallel_ranges(heads_ * sharers_, 1, [&](Range /*tasks*/, int task) {
      const std::int64_t sharer = task % sharers_;
      store_sums(operands, task / sharers_, share_of(size_.steps, sharer, sharers_), task - sharer);
    });
  }

 private:
  using Scratch = AttentionScratch<T>;
  static constexpr std::int64_t kBlock = Scratch::kBlock;

  [[nodiscard]] Scratch scratch_of(const Operands& operands, std::int64_t part) const {
    return {size_, kGradient, reinterpret_cast<T*>(operands.workspace) + part * scratch_count_};
  }

  void run_task(const Operands& operands, std::int64_t task, const Scratch& scratch) const {
    if constexpr (kGradient) {
      for (T* sums : {scratch.key_sums, scratch.value_sums}) std::fill_n(sums, size_.steps * scratch.stride, T(0));
    }
    vectorized([&](auto bytes) {
      const AttentionHead<T, decltype(bytes)::value> head(size_, operands, task / sharers_, scratch);
      for (std::int64_t first = task % sharers_ * kBlock; first < size_.steps; first += sharers_ * kBlock) {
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
  void store_sums(const Operands& operands, std::int64_t head, Range steps, std::int64_t first_part) const {
    const Scratch scratch = scratch_of(operands, first_part);
    T* start =
        operands.out<T>(0) + head / size_.heads * size_.steps * 3 * size_.width + head % size_.heads * size_.head_width;
    vectorized([&, width = size_.head_width](auto) {
      for (std::int64_t step = steps.begin; step < steps.end; ++step) {
        for (const int part : {1, 2}) {
          const T* sums = (part == 1 ? scratch.key_sums : scratch.value_sums) + step * scratch.stride;
          T* to = start + (3 * step + part) * size_.width;
          for_lanes(0, width, [=](std::int64_t i) { to[i] = sums[i]; });
          for (std::int64_t sharer = 1; sharer < sharers_; ++sharer) {
            for_lanes(0, width, [=, more = sums + sharer * scratch_count_](std::int64_t i) { to[i] += more[i]; });
          }
        }
      }
    });
  }

  ops::AttentionSizes size_;
  std::int64_t heads_;  // of all samples
  std::int64_t sharers_;
  std::int64_t scratch_count_;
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
