#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/kernels/onednn_sequence.h"
#include "runtime/cpu/threads.h"

// Activations stay channels-last throughout. Only weights, which are small, are reordered into oneDNN's blocked
// layouts.
namespace tutti::cpu {
namespace {

using namespace onednn;  // NOLINT(google-build-using-namespace)

// A problem in oneDNN's terms.
struct Geometry {
  dnnl::memory::data_type factors;
  Desc x, y, bias;
  Desc x_factor, y_factor;
  Desc weight;  // as it is stored
  Desc any_weight, any_weight_gradient;
  Shape stride, gaps, padding;

  // With `mirrored`, the forward convolution from dy to dx, on weights whose taps have been reversed.
  explicit Geometry(const ConvolutionProblem& p, bool mirrored = false)
      : factors(p.rounds_factors ? kBFloat16 : kFloat),
        stride(p.window.stride),
        gaps(p.window.dilation),
        padding(p.window.padding) {
    const std::size_t rank = stride.size();
    const Tag channels_last = std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(rank - 1);
    x = Desc(mirrored ? p.y : p.x, kFloat, channels_last);
    y = Desc(mirrored ? p.x : p.y, kFloat, channels_last);
    x_factor = Desc(mirrored ? p.y : p.x, factors, channels_last);
    y_factor = Desc(mirrored ? p.x : p.y, factors, channels_last);
    if (p.bias) bias = Desc({p.y[1]}, kFloat, Tag::a);

    Shape dims = p.weight;
    dims[0] /= p.groups;
    Shape strides(dims.size(), 1);
    strides[0] = dims[1];
    for (std::size_t axis = rank; axis-- > 0;) {
      strides[axis + 2] = strides[0];
      strides[0] *= dims[axis + 2];
      if (mirrored) padding[axis] = gaps[axis] * (dims[axis + 2] - 1) - padding[axis];
      --gaps[axis];
    }
    const std::int64_t group_stride = dims[0] * strides[0];
    if (mirrored) {
      std::swap(dims[0], dims[1]);
      std::swap(strides[0], strides[1]);
    }
    if (p.groups > 1) {
      dims.insert(dims.begin(), p.groups);
      strides.insert(strides.begin(), group_stride);
    }
    weight = Desc(dims, kFloat, strides);
    any_weight = Desc(dims, factors, Tag::any);
    any_weight_gradient = Desc(dims, kFloat, Tag::any);
  }

  template <class... Leading>
  [[nodiscard]] auto arguments(const Leading&... leading) const {
    return std::tuple(leading..., stride, gaps, padding, padding);
  }

  [[nodiscard]] dnnl::convolution_forward::primitive_desc forward(const dnnl::primitive_attr& attr) const {
    return describe<dnnl::convolution_forward>(arguments(
        attr, dnnl::prop_kind::forward_training, dnnl::algorithm::convolution_direct, x_factor, any_weight, bias, y));
  }
};

bool add_forward(Sequence& sequence, const ConvolutionProblem& problem) {
  const Geometry geometry(problem);
  const auto desc = geometry.forward(attributes());
  if (uses(desc, "ref")) return false;
  std::vector<Sequence::Argument> arguments{
      {DNNL_ARG_SRC, sequence.factor(0, element_count(problem.x), geometry.factors)},
      {DNNL_ARG_WEIGHTS, sequence.reordered(input(1), geometry.weight, desc.weights_desc())},
      {DNNL_ARG_DST, output(0)}};
  if (problem.bias) arguments.push_back({DNNL_ARG_BIAS, input(2)});
  sequence.add(desc, arguments);
  if (problem.relu) sequence.add_relu(element_count(problem.y));
  return true;
}

// At stride 1 the input gradient is itself a convolution. oneDNN 2 has its fastest kernels ("brg") for forward ones
// only.
bool add_mirrored_input_gradient(Sequence& sequence, const ConvolutionProblem& problem) {
  const Geometry geometry(problem, true);
  if (std::ranges::max(geometry.stride) > 1 || std::ranges::min(geometry.padding) < 0) return false;
  const auto desc = geometry.forward(attributes(problem.accumulates[0]));
  if (!uses(desc, "brg")) return false;

  const Source reversed = sequence.temporary(geometry.weight);
  sequence.add([=, out = problem.weight[0], in = problem.weight[1],
                taps = element_count(problem.window.kernel)](const Operands& operands) {
    const auto* from = operands.in<float>(1);
    auto* to = reinterpret_cast<float*>(reversed.address(operands));
    for_each_row(out, rows_per_thread(taps * in), [=](std::int64_t channel) {
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        std::copy_n(from + (channel * taps + tap) * in, in, to + (channel * taps + taps - 1 - tap) * in);
      }
    });
  });
  sequence.add(desc, {{DNNL_ARG_SRC, sequence.factor(0, element_count(problem.y), geometry.factors)},
                      {DNNL_ARG_WEIGHTS, sequence.reordered(reversed, geometry.weight, desc.weights_desc())},
                      {DNNL_ARG_DST, output(0)}});
  return true;
}

bool add_input_gradient(Sequence& sequence, const ConvolutionProblem& problem) {
  if (add_mirrored_input_gradient(sequence, problem)) return true;
  const Geometry g(problem);
  const auto desc = describe<dnnl::convolution_backward_data>(
      g.arguments(attributes(), dnnl::algorithm::convolution_direct, g.x, g.any_weight, g.y_factor),
      g.forward(attributes()));
  if (uses(desc, "ref")) return false;
  const Source dx = problem.accumulates[0] ? sequence.temporary(g.x) : output(0);
  sequence.add(desc, {{DNNL_ARG_DIFF_DST, sequence.factor(0, element_count(problem.y), g.factors)},
                      {DNNL_ARG_WEIGHTS, sequence.reordered(input(1), g.weight, desc.weights_desc())},
                      {DNNL_ARG_DIFF_SRC, dx}});
  if (problem.accumulates[0]) sequence.reorder(dx, g.x, output(0), g.x, true);
  return true;
}

bool add_weight_gradient(Sequence& sequence, const ConvolutionProblem& problem) {
  const Geometry g(problem);
  const auto desc =
      describe<dnnl::convolution_backward_weights>(g.arguments(attributes(), dnnl::algorithm::convolution_direct,
                                                               g.x_factor, g.any_weight_gradient, g.bias, g.y_factor),
                                                   g.forward(attributes()));
  if (uses(desc, "ref")) return false;
  // oneDNN 2.6's strided 1x1 kernel gives wrong sums on several threads with less than a vector of input channels (seen
  // on AVX2). To be safe, it gets whole vectors only.
  const bool strided = std::ranges::max(g.stride) > 1;
  if (uses(desc, "jit_1x1") && strided && problem.weight[1] % 16 != 0) return false;
  const Source dweight = sequence.temporary(desc.diff_weights_desc());
  const Source dbias = sequence.temporary(g.bias);
  std::vector<Sequence::Argument> arguments{
      {DNNL_ARG_DIFF_DST, sequence.factor(0, element_count(problem.y), g.factors)},
      {DNNL_ARG_SRC, sequence.factor(1, element_count(problem.x), g.factors)},
      {DNNL_ARG_DIFF_WEIGHTS, dweight}};
  if (problem.bias) arguments.push_back({DNNL_ARG_DIFF_BIAS, dbias});
  sequence.add(desc, arguments);
  sequence.reorder(dweight, desc.diff_weights_desc(), output(0), g.weight, problem.accumulates[0]);
  if (problem.bias) sequence.reorder(dbias, g.bias, output(1), g.bias, problem.accumulates[1]);
  return true;
}

}  // namespace

KernelPointer onednn_convolution(const ConvolutionProblem& problem) {
  constexpr std::array kBuilders{add_forward, add_input_gradient, add_weight_gradient};
  return Sequence::make(
      [&](Sequence& sequence) { return kBuilders.at(static_cast<std::size_t>(problem.pass))(sequence, problem); });
}

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace tutti::cpu
