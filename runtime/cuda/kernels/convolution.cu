#include "runtime/cuda/kernels/images.cuh"
#include "runtime/math/activations.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/sweep.h"

// One thread for each value of the result. In memory, the weight is [out, taps, in / groups].
namespace tutti::cuda {
namespace {

using math::Division;

struct Geometry {
  ops::Sweep sweep;
  Images x, weight, y;
  math::Divisor group_out;

  Geometry(const ops::ConvolutionPass& op, const Shape& x, const Shape& weight, const Shape& y)
      : sweep(op.window, x, y), x(x), weight(weight), y(y), group_out(y[1] / op.groups) {}

  [[nodiscard]] __device__ const math::Divisor& group_in() const { return weight.channels; }

  // The first input channel that an output channel sees.
  [[nodiscard]] __device__ std::int64_t first_input(std::int64_t out) const {
    return group_out.divide(out).quotient * group_in().value();
  }
};

template <class T>
__global__ void convolve(Geometry g, const T* x, const T* weight, const T* bias, bool relu, T* y) {
  g.y.for_each_place<1>([&](const ImagePlace& at) {
    const std::int64_t first_input = g.first_input(at.channel);
    Wide<T> sum = 0;
    g.sweep.for_each_tap(g.sweep.output_position(at.pixel), [&](std::int64_t tap, std::int64_t pixel) {
      const T* values = x + g.x.index(at.sample, pixel, first_input);
      const T* weights = weight + g.weight.index(at.channel, tap, 0);
      for (std::int64_t in = 0; in < g.group_in().value(); ++in) sum += values[in] * weights[in];
    });
    if (bias != nullptr) sum += bias[at.channel];
    y[at.index] = T(relu ? math::Relu::value(sum) : sum);
  });
}

template <class T>
__global__ void gather_input_gradient(Geometry g, const T* dy, const T* weight, bool accumulate, T* dx) {
  g.x.for_each_place<1>([&](const ImagePlace& at) {
    const Division group = g.group_in().divide(at.channel);
    const std::int64_t first_output = group.quotient * g.group_out.value();
    Wide<T> sum = 0;
    g.sweep.for_each_reader(g.sweep.input_position(at.pixel), [&](std::int64_t tap, std::int64_t pixel) {
      for (std::int64_t out = first_output; out < first_output + g.group_out.value(); ++out) {
        sum += dy[g.y.index(at.sample, pixel, out)] * weight[g.weight.index(out, tap, group.remainder)];
      }
    });
    store_or_add<1>(dx + at.index, {sum}, accumulate);
  });
}

// The grid's y axis shares out the pixels of dy, and each share has its own copy of the gradient in `partials`.
template <class T>
__global__ void gather_weight_gradient(Geometry g, std::int64_t rows, const T* dy, const T* x, Wide<T>* partials) {
  g.weight.for_each_place<1>([&](const ImagePlace& at) {
    const std::int64_t out = at.sample;
    const std::int64_t in = g.first_input(out) + at.channel;
    const ops::Sweep::Position tap = g.sweep.tap_position(at.pixel);
    Wide<T> sum = 0;
    for (std::int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
      const Division pixel = g.y.pixels.divide(row);
      const std::int64_t source = g.sweep.source(g.sweep.output_position(pixel.remainder), tap);
      if (source == ops::Sweep::kInPadding) continue;
      sum += dy[row * g.y.channels.value() + out] * x[g.x.index(pixel.quotient, source, in)];
    }
    partials[blockIdx.y * g.weight.count + at.index] = sum;
  });
}

template <class T>
__global__ void add_partials(const Wide<T>* partials, unsigned parts, std::int64_t count, bool accumulate, T* dweight) {
  for (std::int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) {
    Wide<T> sum = 0;
    for (unsigned part = 0; part < parts; ++part) sum += partials[part * count + i];
    store_or_add<1>(dweight + i, {sum}, accumulate);
  }
}

template <class T>
KernelPointer forward(const ops::Convolution& op, const KernelRequest& request) {
  const Geometry geometry(op, request.input(0).shape, request.input(1).shape, request.output(0).shape);
  return make_kernel([geometry, relu = op.relu,
                      launch = launch_for(request, geometry.y.count)](const Operands& operands) {
    launch(convolve<T>, geometry, operands.in<T>(0), operands.in<T>(1), operands.in<T>(2), relu, operands.out<T>(0));
  });
}

template <class T>
KernelPointer input_gradient(const ops::ConvolutionInputGradient& op, const KernelRequest& request) {
  const Geometry geometry(op, request.output(0).shape, request.input(1).shape, request.input(0).shape);
  const bool accumulate = request.node.accumulates[0];
  return make_kernel([=, launch = launch_for(request, geometry.x.count)](const Operands& operands) {
    launch(gather_input_gradient<T>, geometry, operands.in<T>(0), operands.in<T>(1), accumulate, operands.out<T>(0));
  });
}

template <class T>
class WeightGradient : public Kernel {
 public:
  WeightGradient(const ops::ConvolutionWeightGradient& op, const KernelRequest& request)
      : geometry_(op, request.input(1).shape, request.output(0).shape, request.input(0).shape),
        rows_(request.input(0).shape[0] * geometry_.sweep.output_pixels()),
        accumulate_(request.node.accumulates[0]),
        add_(launch_for(request, geometry_.weight.count)),
        gather_(add_) {
    constexpr std::int64_t kLeastRowsPerThread = 64;
    const unsigned room = launch_for(request, geometry_.weight.count * rows_).grid.x / add_.grid.x;
    gather_.grid.y =
        static_cast<unsigned>(std::max<std::int64_t>(std::min<std::int64_t>(rows_ / kLeastRowsPerThread, room), 1));
    if (request.node.outputs[1] == kNoTensor) return;
    bias_ = column_sums(request, rows_, request.input(0).shape[1], request.node.accumulates[1]);
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    const std::size_t partials = sizeof(Wide<T>) * geometry_.weight.count * gather_.grid.y;
    return std::max(partials, bias_ ? bias_->workspace_bytes() : 0);
  }

  void run(const Operands& operands) override {
    auto* partials = reinterpret_cast<Wide<T>*>(operands.workspace);
    gather_(gather_weight_gradient<T>, geometry_, rows_, operands.in<T>(0), operands.in<T>(1), partials);
    add_(add_partials<T>, partials, gather_.grid.y, geometry_.weight.count, accumulate_, operands.out<T>(0));
    if (!bias_) return;
    bias_operands_.inputs[0] = operands.inputs[0];
    bias_operands_.outputs[0] = operands.outputs[1];
    bias_operands_.workspace = operands.workspace;
    bias_->run(bias_operands_);
  }

 private:
  Geometry geometry_;
  std::int64_t rows_;
  bool accumulate_;
  Launch add_, gather_;
  KernelPointer bias_;
  Operands bias_operands_{{nullptr}, {nullptr}};
};

}  // namespace

KernelPointer direct_convolution(const KernelRequest& request) {
  return math::with_stored_float_type(request.dtype(), [&]<class T>(T) -> KernelPointer {
    const Node& node = request.node;
    if (const auto* op = node.as<ops::Convolution>()) return forward<T>(*op, request);
    if (const auto* op = node.as<ops::ConvolutionInputGradient>()) return input_gradient<T>(*op, request);
    return std::make_unique<WeightGradient<T>>(*node.as<ops::ConvolutionWeightGradient>(), request);
  });
}

}  // namespace tutti::cuda
