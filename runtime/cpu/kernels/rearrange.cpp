#include "runtime/ops/rearrange.h"

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/ops/blend.h"

namespace tutti::cpu {
namespace {

// Threads cut the part's values anywhere, since it may have a single row.
template <class T>
void copy_rows(const ops::RowCopy& copy, const T* from, T* to) {
  parallel_ranges(copy.rows * copy.width, kValuesPerThread, [&](Range values, int /*part*/) {
    vectorized([=](auto) {
      for (std::int64_t row = values.begin / copy.width; row * copy.width < values.end; ++row) {
        const T* source = from + copy.from_start + row * copy.from_stride;
        T* destination = to + copy.to_start + row * copy.to_stride;
        for_lanes(std::max<std::int64_t>(values.begin - row * copy.width, 0),
                  std::min(values.end - row * copy.width, copy.width),
                  [&](std::int64_t i) { destination[i] = source[i]; });
      }
    });
  });
}

template <class T, class Op>
KernelPointer copy_parts(const Op& op, const KernelRequest& request) {
  return make_kernel([copies = ops::row_copies(op, request.graph, request.node)](const Operands& operands) {
    for (std::size_t i = 0; i < copies.size(); ++i) copy_rows(copies[i], operands.in<T>(i), operands.out<T>(0));
  });
}

template <class T>
KernelPointer upsample(const ops::Upsample& op, const KernelRequest& request) {
  const Shape& result = request.output(0).shape;
  const std::int64_t channels = result[1];
  const std::int64_t input_length = element_count(axes_from(request.input(0).shape, 1));
  const math::Divisor pixels(element_count(axes_from(result, 2)));
  const ops::Blend<T> blend(op, request.input(0).shape, result);
  return make_kernel([=, rows = result[0] * pixels.value()](const Operands& operands) {
    for_each_row(rows, rows_per_thread(channels), [=, x = operands.in<T>(0), y = operands.out<T>(0)](std::int64_t row) {
      const math::Division pixel = pixels.divide(row);
      T* sums = y + row * channels;
      bool first = true;
      blend.for_each_term(pixel.remainder, [&](std::int64_t source, T weight) {
        const T* values = x + pixel.quotient * input_length + source * channels;
        if (first) {
          for_lanes(0, channels, [&](std::int64_t c) { sums[c] = weight * values[c]; });
        } else {
          for_lanes(0, channels, [&](std::int64_t c) { sums[c] += weight * values[c]; });
        }
        first = false;
      });
    });
  });
}

}  // namespace

void add_rearrange_kernels(KernelTable& table) {
  table.add<ops::Concat>(copy_parts<float>, copy_parts<double>);
  table.add<ops::Slice>(copy_parts<float>, copy_parts<double>);
  table.add<ops::Upsample>(upsample<float>, upsample<double>);
}

}  // namespace tutti::cpu
