#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/pack.cuh"
#include "runtime/math/divisor.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/elementwise.h"

namespace tutti::cuda {
namespace {

// Packs are sized for the wider type, so that both sides are coalesced.
template <class From, class To>
using Wider = std::conditional_t<(sizeof(From) > sizeof(To)), From, To>;

template <class From, class To>
__global__ void convert(const From* x, To* y, std::int64_t count, std::int64_t room, bool accumulate) {
  for (std::int64_t i = count + thread_in_grid(); i < room && !accumulate; i += threads_in_grid()) y[i] = To{};
  for_each_pack<kPackSize<Wider<From, To>>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto values = load<N>(x + at);
    Pack<Wide<To>, N> converted;
    unrolled<N>([&](int i) { converted[i] = static_cast<Wide<To>>(values[i]); });
    store_or_add<N>(y + at, converted, accumulate);
  });
}

template <class T>
__global__ void normalize_bytes(const std::uint8_t* x, T* y, std::int64_t count, math::Divisor run_length,
                                math::Divisor runs, const double* mean, const double* gain) {
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto bytes = load<N>(x + at);
    const math::Division start = run_length.divide(at);
    std::int64_t run = runs.divide(start.quotient).remainder;
    std::int64_t place = start.remainder;
    store_each<N>(y + at, [&](int i) {
      if (place++ == run_length.value()) {  // a pack may straddle runs
        run = run + 1 == runs.value() ? 0 : run + 1;
        place = 1;
      }
      return (bytes[i] - mean[run]) * gain[run];
    });
  });
}

template <class From, class To>
KernelPointer cast_to(const KernelRequest& request) {
  const std::int64_t room = request.output(0).count();
  const std::int64_t count = std::min(request.input(0).count(), room);
  const bool accumulate = request.node.accumulates[0];
  return make_kernel([=, launch = launch_for_packs<Wider<From, To>>(request, count)](const Operands& operands) {
    launch(convert<From, To>, operands.in<From>(0), operands.out<To>(0), count, room, accumulate);
  });
}

template <class From>
KernelPointer cast(const ops::Cast& /*op*/, const KernelRequest& request) {
  return math::with_stored_float_type(request.output(0).dtype,
                                      [&]<class To>(To) { return cast_to<From, To>(request); });
}

template <class T>
KernelPointer normalize(const ops::Normalize& op, const KernelRequest& request) {
  const std::int64_t count = request.input(0).count();
  const math::Divisor runs(std::ssize(op.mean));
  const math::Divisor run_length(element_count(axes_from(request.input(0).shape, 1)) / runs.value());
  return make_kernel([=, launch = launch_for_packs<T>(request, count), mean = Constants(request.device, op.mean),
                      gain = Constants(request.device, op.gain)](const Operands& operands) {
    launch(normalize_bytes<T>, operands.in<std::uint8_t>(0), operands.out<T>(0), count, run_length, runs, mean.get(),
           gain.get());
  });
}

}  // namespace

void add_conversion_kernels(KernelTable& table) {
  table.add<ops::Cast>(cast<float>, cast<double>, cast<BFloat16>, cast<Float16>);
  table.add<ops::Normalize>(normalize<float>, normalize<double>);
}

}  // namespace tutti::cuda
