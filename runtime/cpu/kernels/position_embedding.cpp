#include "runtime/ops/position_embedding.h"

#include "runtime/cpu/kernels/position_embedding.h"
#include "runtime/cpu/threads.h"

namespace tutti::cpu {
namespace {

template <class T>
KernelPointer forward(const ops::PositionEmbedding& /*op*/, const KernelRequest& request) {
  const Shape& shape = request.input(0).shape;
  return make_kernel([rows = shape[0] * shape[1], steps = shape[1], width = shape[2]](const Operands& operands) {
    for_each_row(rows, rows_per_thread(width), [=, &operands](std::int64_t row) {
      const T* x = operands.in<T>(0) + row * width;
      const T* position = operands.in<T>(1) + row % steps * width;
      T* y = operands.out<T>(0) + row * width;
      for_lanes(0, width, [=](std::int64_t i) { y[i] = x[i] + position[i]; });
    });
  });
}

template <class T>
KernelPointer gradient(const ops::PositionEmbeddingGradient& /*op*/, const KernelRequest& request) {
  constexpr std::int64_t kRun = 256;
  const std::int64_t samples = request.input(0).shape[0];
  const std::int64_t used = request.input(0).count() / samples;
  const std::int64_t count = request.output(0).count();
  return make_kernel([=, accumulate = request.node.accumulates[0]](const Operands& operands) {
    T* table = operands.out<T>(0);
    if (!accumulate) std::fill(table + used, table + count, T(0));
    for_each_row(ceil_div(used, kRun), rows_per_thread(kRun * samples), [=, &operands](std::int64_t run) {
      const std::int64_t length = std::min(kRun, used - run * kRun);
      std::array<double, kRun> storage{};
      double* sums = storage.data();
      for (std::int64_t sample = 0; sample < samples; ++sample) {
        const T* dy = operands.in<T>(0) + sample * used + run * kRun;
        for_lanes(0, length, [=](std::int64_t i) { sums[i] += dy[i]; });
      }
      T* to = table + run * kRun;
      for_lanes(0, length, [=](std::int64_t i) { to[i] = T(sums[i]) + (accumulate ? to[i] : 0); });
    });
  });
}

}  // namespace

void add_position_embedding_kernels(KernelTable& table) {
  table.add<ops::PositionEmbedding>(forward<float>, forward<double>);
  table.add<ops::PositionEmbeddingGradient>(gradient<float>, gradient<double>);
}

}  // namespace tutti::cpu
