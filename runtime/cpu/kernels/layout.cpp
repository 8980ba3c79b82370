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
  // Bands of rows, so that a few large samples keep all threads busy and a band's reads stay in cache.
  const auto band = round_up<std::int64_t>(rows_per_thread(columns), 64);
  const std::int64_t bands = ceil_div(rows, band);
  const std::int64_t grain = rows_per_thread(std::min(band, rows) * columns);
  return make_kernel([=](const Operands& operands) {
    const T* x = operands.in<T>(0);
    T* y = operands.out<T>(0);
    parallel_ranges(samples * bands, grain, [&](Range range, int /*part*/) {
      vectorized([=](auto bytes) {
        for (std::int64_t index = range.begin; index < range.end; ++index) {
          const std::int64_t start = index / bands * length;
          const std::int64_t row = index % bands * band;
          copy_matrix<decltype(bytes)::value>(Matrix<T>{x + start + row, 1, rows}, std::min(band, rows - row), columns,
                                              y + start + row * columns, columns);
        }
      });
    });
  });
}

}  // namespace

void add_layout_kernels(KernelTable& table) { table.add<ops::Relayout>(relayout<float>, relayout<double>); }

}  // namespace tutti::cpu
