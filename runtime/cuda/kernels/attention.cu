#include <limits>

#include "runtime/cuda/kernels/attention_tile.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/position_embedding.h"
#include "runtime/math/exponential.h"
#include "runtime/ops/attention.h"

// A block owns a tile of one head's result, 64 steps by 64 features, and walks over the steps that those meet. No
// scores are stored, and no two blocks write to one place. So the gradient is two walks: for queries, and for keys.
namespace tutti::cuda {
namespace {

using Op = ops::AttentionPass;
using Sizes = ops::AttentionSizes;
enum Part : std::uint8_t { kQueries, kKeys, kValues };

// A second block on a multiprocessor multiplies while the first waits for its slabs. fp64 has no registers for one.
template <class T>
constexpr int kResidentBlocks = std::is_same_v<T, double> ? 1 : 2;

__host__ __device__ std::int64_t tiles_in(std::int64_t length) { return ceil_div<std::int64_t>(length, kTile); }

__host__ __device__ std::int64_t task_count(const Sizes& size) {
  return size.samples * size.heads * tiles_in(size.head_width) * tiles_in(size.steps);
}

struct Task {
  Sizes size;
  const std::int32_t* mask;
  const std::byte* bias;
  std::int64_t head;  // counted over all samples
  int steps, step, feature;

  template <class T>
  [[nodiscard]] __device__ Bounded<T> head_of(T* tensor, int parts = 1, int part = 0) const {
    const std::int64_t stride = parts * size.width;
    return {tensor + head / size.heads * size.steps * stride + part * size.width + head % size.heads * size.head_width,
            static_cast<int>(stride), steps, static_cast<int>(size.head_width)};
  }
  template <class T>
  [[nodiscard]] __device__ Bounded<T> part_of(T* qkv, Part part) const {
    return head_of(qkv, 3, part);
  }

  // This patch's four entries of a tensor [N, heads, T].
  template <class W>
  [[nodiscard]] __device__ __forceinline__ Pack<W, kPatch> entries(const W* tensor, int first) const {
    Pack<W, kPatch> values;
    unrolled<kPatch>([&](int i) { values[i] = first + i < steps ? tensor[head * size.steps + first + i] : 0; });
    return values;
  }

  [[nodiscard]] __device__ bool sees(int query, int key) const {
    return query < steps && key < (size.causal ? query + 1 : steps) && (mask == nullptr || mask[key] != 0);
  }
  // [queries, keys], from this pair on.
  template <class W>
  [[nodiscard]] __device__ Bounded<const W> bias_from(int query, int key) const {
    return Bounded<const W>{reinterpret_cast<const W*>(bias), static_cast<int>(size.bias.query), steps, steps}.from(
        query, key);
  }

  // Whether the bias leaves no weight to any pair in the tile that this patch is part of. `levels` are the peaks or log
  // sums of its queries. All threads of a block must call it.
  template <class W>
  [[nodiscard]] __device__ __forceinline__ bool hides(int query, int key, const Pack<W, kPatch>& levels) const {
    const W lowest = std::fmin(std::fmin(levels[0], levels[1]), std::fmin(levels[2], levels[3]));
    const W bar = lowest > W(ops::kHidingBias / 2) ? W(ops::kHidingBias) : -std::numeric_limits<W>::infinity();
    const Bounded<const W> terms = bias_from<W>(query, key);
    bool counts = false;
#pragma unroll 1
    for (int i = 0; i < kPatch; ++i) {
      unrolled<kPatch>([&](int j) { counts |= terms.has(i, j) && !(terms.at(i, j) <= bar); });
    }
    return __syncthreads_or(counts ? 1 : 0) == 0;
  }

  [[nodiscard]] __device__ int key_end() const { return size.causal ? std::min(step + kTile, steps) : steps; }
};

// Under a causal mask, the longest walks start first.
template <class W, class Body>
__device__ __forceinline__ void for_each_task(const Sizes& size, const std::byte* mask_or_bias, Part owned, Body body) {
  const std::int64_t heads = size.samples * size.heads;
  const std::int64_t slices = tiles_in(size.head_width);
  const auto* mask = size.has_bias ? nullptr : reinterpret_cast<const std::int32_t*>(mask_or_bias);
  for (std::int64_t index = blockIdx.x; index < task_count(size); index += gridDim.x) {
    const std::int64_t head = index / slices % heads;
    const std::int64_t turn = index / slices / heads;
    const std::int64_t tile = owned == kQueries ? tiles_in(size.steps) - 1 - turn : turn;
    const std::int64_t bias_start = size.bias.of_head(head / size.heads, head % size.heads) * sizeof(W);
    body(Task{size, mask == nullptr ? nullptr : mask + head / size.heads * size.steps, mask_or_bias + bias_start, head,
              static_cast<int>(size.steps), static_cast<int>(tile * kTile), static_cast<int>(index % slices * kTile)});
  }
}

// An online softmax: the sums so far shrink whenever a query's peak score rises.
template <class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    attend(Sizes size, const T* qkv, const std::byte* mask, T* y, Wide<T>* log_sums) {
  using W = Wide<T>;
  const auto scale = static_cast<W>(size.has_bias ? 1 : size.scale);  // a bias is added to scaled scores
  for_each_task<Wide<T>>(size, mask, kQueries, [&](const Task& task) {
    const int query = task.step + patch_row();
    Patch<W> sums{};
    Pack<W, kPatch> peaks, totals{};
    unrolled<kPatch>([&](int i) { peaks[i] = std::numeric_limits<W>::lowest(); });
    for (int key = 0; key < task.key_end(); key += kTile) {
      if (size.has_bias && task.hides(query, key + patch_column(), peaks)) continue;
      Patch<W> weights =
          TileProducts<T>::pair_up(task.part_of(qkv, kQueries).from(task.step), task.part_of(qkv, kKeys).from(key));
      if (size.has_bias) {
        const auto terms = task.bias_from<W>(query, key + patch_column());
        for_each_in_patch([&](int i, int j) { weights[i][j] = weights[i][j] * W(size.scale) + terms.at(i, j); });
      }
      unrolled<kPatch>([&](int i) {
        W peak = peaks[i];
        unrolled<kPatch>([&](int j) {
          if (!task.sees(query + i, key + patch_column() + j)) weights[i][j] = -std::numeric_limits<W>::infinity();
          peak = std::fmax(peak, weights[i][j]);
        });
        for (int distance = kPatchesAcross / 2; distance > 0; distance /= 2)
          peak = std::fmax(peak, from_partner(peak, distance));
        const W shrink = math::decay((peaks[i] - peak) * scale);
        peaks[i] = peak;
        totals[i] *= shrink;
        unrolled<kPatch>([&](int j) {
          sums[i][j] *= shrink;
          weights[i][j] = math::decay((weights[i][j] - peak) * scale);
          totals[i] += weights[i][j];
        });
      });
      TileProducts<T>::add_weighted(sums, weights, task.part_of(qkv, kValues).from(key, task.feature));
    }
    unrolled<kPatch>([&](int i) {
      const W total = sum_over_lanes(totals[i], kPatchesAcross);
      const W share = total == 0 ? 0 : 1 / total;
      unrolled<kPatch>([&](int j) { sums[i][j] *= share; });
      if (task.feature + patch_column() == 0 && query + i < task.steps) {
        log_sums[task.head * size.steps + query + i] = total == 0 ? 0 : peaks[i] * scale + std::log(total);
      }
    });
    task.head_of(y).from(task.step, task.feature).store(sums);
  });
}

// A query's delta is the mean of its weights' gradients under those weights, which equals dy . y.
constexpr int kDeltaLanes = 8;

template <class T>
__global__ void find_deltas(Sizes size, const T* dy, const T* y, Wide<T>* deltas) {
  const std::int64_t count = size.samples * size.steps * size.heads;
  const std::int64_t whole_warps = round_up<std::int64_t>(count * kDeltaLanes, kWarpSize);
  for (std::int64_t thread = thread_in_grid(); thread < whole_warps; thread += threads_in_grid()) {
    const std::int64_t index = thread / kDeltaLanes;
    Wide<T> sum = 0;
    for (std::int64_t i = thread % kDeltaLanes; index < count && i < size.head_width; i += kDeltaLanes) {
      sum += load<1>(dy + index * size.head_width + i)[0] * load<1>(y + index * size.head_width + i)[0];
    }
    sum = sum_over_lanes(sum, kDeltaLanes);
    if (index >= count || thread % kDeltaLanes != 0) continue;
    const std::int64_t row = index / size.heads;
    deltas[(row / size.steps * size.heads + index % size.heads) * size.steps + row % size.steps] = sum;
  }
}

template <class T>
struct GradientInputs {
  const T *qkv, *dy;
  const std::byte* mask;
  const Wide<T>*log_sums, *deltas;

  [[nodiscard]] __device__ __forceinline__ bool are_hidden(const Task& task, int query, int key) const {
    return task.size.has_bias &&
           task.hides(query + patch_row(), key + patch_column(), task.entries(log_sums, query + patch_row()));
  }
};

// The softmax weights of a tile of pairs, and the gradients of their scores. The rows are of the owned kind.
template <class T, Part kOwned>
struct Pairs {
  Patch<Wide<T>> weights, slopes;

  __device__ __forceinline__ Pairs(const Task& task, const GradientInputs<T>& in, int query, int key) {
    constexpr bool kByQuery = kOwned == kQueries;
    const auto pair_up = [&](Bounded<const T> of_queries, Bounded<const T> of_keys) {
      return kByQuery ? TileProducts<T>::pair_up(of_queries.from(query), of_keys.from(key))
                      : TileProducts<T>::pair_up(of_keys.from(key), of_queries.from(query));
    };
    weights = pair_up(task.part_of(in.qkv, kQueries), task.part_of(in.qkv, kKeys));
    slopes = pair_up(task.head_of(in.dy), task.part_of(in.qkv, kValues));
    query += kByQuery ? patch_row() : patch_column();
    key += kByQuery ? patch_column() : patch_row();
    const auto log_sums = task.entries(in.log_sums, query);
    const auto deltas = task.entries(in.deltas, query);
    const auto scale = static_cast<Wide<T>>(task.size.scale);
    if (task.size.has_bias) {
      const auto terms = task.bias_from<Wide<T>>(query, key);
      for_each_in_patch(
          [&](int i, int j) { weights[i][j] = weights[i][j] * scale + (kByQuery ? terms.at(i, j) : terms.at(j, i)); });
    }
    const Wide<T> left = task.size.has_bias ? 1 : scale;
    for_each_in_patch([&](int i, int j) {
      const int q = kByQuery ? i : j;
      const bool seen = task.sees(query + q, key + (kByQuery ? j : i));
      weights[i][j] = seen ? math::decay(weights[i][j] * left - log_sums[q]) : 0;
      slopes[i][j] = weights[i][j] * (slopes[i][j] - deltas[q]) * scale;
    });
  }
};

template <class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    query_gradients(Sizes size, GradientInputs<T> in, T* dqkv) {
  for_each_task<Wide<T>>(size, in.mask, kQueries, [&](const Task& task) {
    Patch<Wide<T>> sums{};
    for (int key = 0; key < task.key_end(); key += kTile) {
      if (in.are_hidden(task, task.step, key)) continue;
      const Pairs<T, kQueries> pairs(task, in, task.step, key);
      TileProducts<T>::add_weighted(sums, pairs.slopes, task.part_of(in.qkv, kKeys).from(key, task.feature));
    }
    task.part_of(dqkv, kQueries).from(task.step, task.feature).store(sums);
  });
}

template <class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    key_and_value_gradients(Sizes size, GradientInputs<T> in, T* dqkv) {
  for_each_task<Wide<T>>(size, in.mask, kKeys, [&](const Task& task) {
    Patch<Wide<T>> key_sums{}, value_sums{};
    for (int query = size.causal ? task.step : 0; query < task.steps; query += kTile) {
      if (in.are_hidden(task, query, task.step)) continue;
      const Pairs<T, kKeys> pairs(task, in, query, task.step);
      TileProducts<T>::add_weighted(value_sums, pairs.weights, task.head_of(in.dy).from(query, task.feature));
      TileProducts<T>::add_weighted(key_sums, pairs.slopes, task.part_of(in.qkv, kQueries).from(query, task.feature));
    }
    task.part_of(dqkv, kKeys).from(task.step, task.feature).store(key_sums);
    task.part_of(dqkv, kValues).from(task.step, task.feature).store(value_sums);
  });
}

template <class T>
Launch launch_for_tasks(const KernelRequest& request, const Sizes& size) {
  Launch launch = launch_for(request, task_count(size) * kBlockSize);
  launch.shared_bytes = TileProducts<T>::kSharedBytes;
  return launch;
}

template <class T>
KernelPointer forward(const ops::Attention& /*op*/, const KernelRequest& request) {
  const Sizes size(request.graph, request.node);
  return make_kernel([size, launch = launch_for_tasks<T>(request, size)](const Operands& operands) {
    launch(attend<T>, size, operands.in<T>(Op::kQkv), operands.inputs[Op::kMask], operands.out<T>(0),
           operands.out<Wide<T>>(1));
  });
}

template <class T>
KernelPointer gradient(const ops::AttentionGradient& /*op*/, const KernelRequest& request) {
  const Sizes size(request.graph, request.node);
  const Launch over_queries = launch_for(request, request.input(Op::kLogSums).count() * kDeltaLanes);
  const Launch over_tasks = launch_for_tasks<T>(request, size);
  const auto run = [=](const Operands& operands) {
    auto* deltas = reinterpret_cast<Wide<T>*>(operands.workspace);
    const GradientInputs<T> in{operands.in<T>(Op::kQkv), operands.in<T>(Op::kDy), operands.inputs[Op::kMask],
                               operands.in<Wide<T>>(Op::kLogSums), deltas};
    over_queries(find_deltas<T>, size, in.dy, operands.in<T>(Op::kY), deltas);
    over_tasks(query_gradients<T>, size, in, operands.out<T>(0));
    over_tasks(key_and_value_gradients<T>, size, in, operands.out<T>(0));
  };
  return make_kernel(run, request.input(Op::kLogSums).bytes());
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table.add<ops::Attention>(forward<float>, forward<double>, forward<BFloat16>, forward<Float16>);
  table.add<ops::AttentionGradient>(gradient<float>, gradient<double>, gradient<BFloat16>, gradient<Float16>);
  add_position_embedding_kernels(table);
}

}  // namespace tutti::cuda
