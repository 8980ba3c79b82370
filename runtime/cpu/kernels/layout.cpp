#include "runtime/ops/layout.h"

#include "runtime/cpu/copy_matrix.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"

namespace tutti::cpu {
namespace {

template <class T>
KernelPointer relayout(const ops::Relayout& /*op*/, const KernelRequest& request) {
  const TensorType& type = request.output(0);
  const std::int64_t samples = type.shape[0];
  const std::int64_t length = type.count() / samples;
  const std::int64_t columns = type.layout == Layout::channels_last ? type.shape[1] : length / type.shape[1];
  const std::int64_t rows = length / columns;
  return make_kernel([=](const Operands& operands) {
    const T* x = operands.in<T>(0);
    T* y = operands.out<T>(0);
    parallel_ranges(samples, rows_per_thread(length), [&](Range range, int /*part*/) {
      vectorized([=](auto bytes) {
        for (std::int64_t start = range.begin * length; start < range.end * length; start += length) {
          copy_matrix<decltype(bytes)::value>(Matrix<T>{x + start, 1, rows}, rows, columns, y + start, columns);
        }
      });
    });
  });
}

}  // namespace

void add_layout_kernels(KernelTable& table) { table.add<ops::Relayout>(relayout<float>, relayout<double>); }

}  // namespace tutti::cpu
