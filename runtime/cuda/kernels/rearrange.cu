#include <numeric>

#include "runtime/cuda/kernels/bias.h"
#include "runtime/cuda/kernels/images.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/ops/blend.h"
#include "runtime/ops/rearrange.h"

namespace tutti::cuda {
namespace {

template <class T, int N>
__global__ void copy_rows(ops::RowCopy copy, math::Divisor width, const T* from, T* to) {
  for (std::int64_t at = thread_in_grid() * N; at < copy.rows * copy.width; at += threads_in_grid() * N) {
    const math::Division place = width.divide(at);
    store<N>(to + copy.to_start + place.quotient * copy.to_stride + place.remainder,
             load<N>(from + copy.from_start + place.quotient * copy.from_stride + place.remainder));
  }
}

// Each value of the result gathers its terms, so none is written twice.
template <class T, int N>
__global__ void blend_pixels(ops::Blend<Wide<T>> blend, Images input, Images result, const T* x, T* y) {
  result.for_each_place<N>([&](const ImagePlace& at) {
    Pack<Wide<T>, N> sums{};
    blend.for_each_term(at.pixel, [&](std::int64_t pixel, Wide<T> weight) {
      const auto values = load<N>(x + input.index(at.sample, pixel, at.channel));
      unrolled<N>([&](int i) { sums[i] += weight * values[i]; });
    });
    store<N>(y + at.index, sums);
  });
}

template <class T>
struct PartCopy {
  ops::RowCopy copy;
  math::Divisor width;
  Launch launch;
  void (*kernel)(ops::RowCopy, math::Divisor, const T*, T*);
};

template <class T, class Op>
KernelPointer copy_parts(const Op& op, const KernelRequest& request) {
  std::vector<PartCopy<T>> parts;
  for (const ops::RowCopy& copy : ops::row_copies(op, request.graph, request.node)) {
    std::int64_t unit = copy.width;
    for (const std::int64_t length : {copy.from_start, copy.from_stride, copy.to_start, copy.to_stride})
      unit = std::gcd(unit, length);
    with_pack_width<T>(unit, [&]<int N>(Width<N>) {
      parts.push_back(
          {copy, math::Divisor(copy.width), launch_for(request, copy.rows * copy.width / N), copy_rows<T, N>});
    });
  }
  return make_kernel([parts](const Operands& operands) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i].launch(parts[i].kernel, parts[i].copy, parts[i].width, operands.in<T>(i), operands.out<T>(0));
    }
  });
}

template <class T, int N>
KernelPointer upsample_in_packs(const ops::Upsample& op, const KernelRequest& request) {
  const Images input(request.input(0).shape);
  const Images result(request.output(0).shape);
  const ops::Blend<Wide<T>> blend(op, request.input(0).shape, request.output(0).shape);
  return make_kernel([=, launch = launch_for(request, result.count / N)](const Operands& operands) {
    launch(blend_pixels<T, N>, blend, input, result, operands.in<T>(0), operands.out<T>(0));
  });
}

template <class T>
KernelPointer upsample(const ops::Upsample& op, const KernelRequest& request) {
  return with_pack_width<T>(request.input(0).shape[1],
                            [&]<int N>(Width<N>) { return upsample_in_packs<T, N>(op, request); });
}

}  // namespace

void add_rearrange_kernels(KernelTable& table) {
  table.add<ops::Concat>(copy_parts<float>, copy_parts<double>, copy_parts<BFloat16>, copy_parts<Float16>);
  table.add<ops::Slice>(copy_parts<float>, copy_parts<double>, copy_parts<BFloat16>, copy_parts<Float16>);
  table.add<ops::Upsample>(upsample<float>, upsample<double>, upsample<BFloat16>, upsample<Float16>);
  add_bias_kernels(table);
}

}  // namespace tutti::cuda
