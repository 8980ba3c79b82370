#include <algorithm>
#include <dnnl.hpp>
#include <tuple>

#include "runtime/base/error.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/rehearsal.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/activations.h"

// Activations stay channels-last throughout. Only weights, which are small, are reordered into oneDNN's blocked
// layouts.
namespace tutti::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::primitive_attr attributes(bool accumulate = false) {
  dnnl::post_ops post_ops;
  if (accumulate) post_ops.append_sum();
  dnnl::primitive_attr result;
  result.set_post_ops(post_ops);
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return result;
}

// Hides the one difference between oneDNN 2 and 3 in how a primitive is described.
template <class Primitive, class Leading, class... Trailing>
auto describe(const Leading& problem, const Trailing&... trailing) {
  return std::apply(
      [&](const auto& attr, const auto&... args) {
#if DNNL_VERSION_MAJOR >= 3
        return typename Primitive::primitive_desc(engine(), args..., trailing..., attr);
#else
        return typename Primitive::primitive_desc(typename Primitive::desc(args...), attr, engine(), trailing...);
#endif
      },
      problem);
}

bool uses(const dnnl::primitive_desc_base& desc, std::string_view family) {
  return std::string_view(desc.impl_info_str()).starts_with(family);
}

// A problem in oneDNN's terms.
struct Geometry {
  Desc x, y, bias;
  Desc weight;  // as it is stored
  Desc any_weight;
  Shape stride, gaps, padding;

  // With `mirrored`, the forward convolution from dy to dx, on weights whose taps have been reversed.
  explicit Geometry(const ConvolutionProblem& p, bool mirrored = false)
      : stride(p.window.stride), gaps(p.window.dilation), padding(p.window.padding) {
    const std::size_t rank = stride.size();
    const Tag channels_last = std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(rank - 1);
    x = Desc(mirrored ? p.y : p.x, kFloat, channels_last);
    y = Desc(mirrored ? p.x : p.y, kFloat, channels_last);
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
    any_weight = Desc(dims, kFloat, Tag::any);
  }

  template <class... Leading>
  [[nodiscard]] auto arguments(const Leading&... leading) const {
    return std::tuple(leading..., stride, gaps, padding, padding);
  }

  [[nodiscard]] dnnl::convolution_forward::primitive_desc forward(const dnnl::primitive_attr& attr) const {
    return describe<dnnl::convolution_forward>(arguments(attr, dnnl::prop_kind::forward_training,
                                                         dnnl::algorithm::convolution_direct, x, any_weight, bias, y));
  }
};

// Where an argument of a step lies.
struct Source {
  enum class Kind : std::uint8_t { input, output, workspace };
  Kind kind;
  std::size_t index;  // of the operand, or the offset in the workspace

  [[nodiscard]] std::byte* address(const Operands& operands) const {
    if (kind == Kind::input) return const_cast<std::byte*>(operands.inputs[index]);
    return kind == Kind::output ? operands.outputs[index] : operands.workspace + index;
  }
};

Source input(std::size_t index) { return {Source::Kind::input, index}; }
Source output(std::size_t index) { return {Source::Kind::output, index}; }

// A few primitives in a row, with their temporaries in the workspace.
class Sequence : public Kernel {
 public:
  struct Argument {
    int role;
    Source source;
  };

  Source temporary(const Desc& desc) {
    const Source source{Source::Kind::workspace, bytes_};
    bytes_ += round_up(desc.get_size(), kAlignment);
    return source;
  }

  void add(std::function<void(const Operands&)> step) { steps_.push_back(std::move(step)); }

  void add(const dnnl::primitive_desc_base& desc, std::vector<Argument> arguments) {
    arguments.push_back({DNNL_ARG_SCRATCHPAD, temporary(desc.scratchpad_desc())});
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> handles;
    for (const Argument& argument : arguments) {
      memories.emplace_back(desc.query_md(dnnl::query::exec_arg_md, argument.role), engine(), nullptr);
      handles.push_back({argument.role, memories.back().get()});
    }
    // The C call, because the C++ one builds a vector each time.
    add([=, primitive = dnnl::primitive(desc.get()), stream = stream_](const Operands& operands) {
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        memories[i].set_data_handle(arguments[i].source.address(operands));
      }
      Rehearsal::run_library([&] {
        dnnl::error::wrap_c_api(
            dnnl_primitive_execute(primitive.get(), stream.get(), static_cast<int>(handles.size()), handles.data()),
            "oneDNN could not run a convolution");
      });
    });
  }

  void reorder(Source from, const Desc& from_desc, Source to, const Desc& to_desc, bool accumulate = false) {
    add(dnnl::reorder::primitive_desc(engine(), from_desc, engine(), to_desc, attributes(accumulate)),
        {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  Source reordered(Source from, const Desc& from_desc, const Desc& to_desc) {
    const Source to = temporary(to_desc);
    reorder(from, from_desc, to, to_desc);
    return to;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return bytes_; }

  void run(const Operands& operands) override {
    for (const auto& step : steps_) step(operands);
  }

 private:
  dnnl::stream stream_{engine()};
  std::vector<std::function<void(const Operands&)>> steps_;
  std::size_t bytes_ = 0;
};

bool add_forward(Sequence& sequence, const ConvolutionProblem& problem) {
  const Geometry geometry(problem);
  const auto desc = geometry.forward(attributes());
  if (uses(desc, "ref")) return false;
  std::vector<Sequence::Argument> arguments{
      {DNNL_ARG_SRC, input(0)},
      {DNNL_ARG_WEIGHTS, sequence.reordered(input(1), geometry.weight, desc.weights_desc())},
      {DNNL_ARG_DST, output(0)}};
  if (problem.bias) arguments.push_back({DNNL_ARG_BIAS, input(2)});
  sequence.add(desc, arguments);
  if (problem.relu) {
    // Not oneDNN's own ReLU, which turns NaN into zero and so would hide a layer that has diverged.
    sequence.add([count = element_count(problem.y)](const Operands& operands) {
      for_each_value(count, [y = operands.out<float>(0)](std::int64_t i) { y[i] = math::Relu::value(y[i]); });
    });
  }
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
  sequence.add(desc, {{DNNL_ARG_SRC, input(0)},
                      {DNNL_ARG_WEIGHTS, sequence.reordered(reversed, geometry.weight, desc.weights_desc())},
                      {DNNL_ARG_DST, output(0)}});
  return true;
}

bool add_input_gradient(Sequence& sequence, const ConvolutionProblem& problem) {
  if (add_mirrored_input_gradient(sequence, problem)) return true;
  const Geometry g(problem);
  const auto desc = describe<dnnl::convolution_backward_data>(
      g.arguments(attributes(), dnnl::algorithm::convolution_direct, g.x, g.any_weight, g.y), g.forward(attributes()));
  if (uses(desc, "ref")) return false;
  const Source dx = problem.accumulates[0] ? sequence.temporary(g.x) : output(0);
  sequence.add(desc, {{DNNL_ARG_DIFF_DST, input(0)},
                      {DNNL_ARG_WEIGHTS, sequence.reordered(input(1), g.weight, desc.weights_desc())},
                      {DNNL_ARG_DIFF_SRC, dx}});
  if (problem.accumulates[0]) sequence.reorder(dx, g.x, output(0), g.x, true);
  return true;
}

bool add_weight_gradient(Sequence& sequence, const ConvolutionProblem& problem) {
  const Geometry g(problem);
  const auto desc = describe<dnnl::convolution_backward_weights>(
      g.arguments(attributes(), dnnl::algorithm::convolution_direct, g.x, g.any_weight, g.bias, g.y),
      g.forward(attributes()));
  if (uses(desc, "ref")) return false;
  // oneDNN 2.6's strided 1x1 kernel gives wrong sums on several threads with less than a vector of input channels (seen
  // on AVX2). To be safe, it gets whole vectors only.
  const bool strided = std::ranges::max(g.stride) > 1;
  if (uses(desc, "jit_1x1") && strided && problem.weight[1] % 16 != 0) return false;
  const Source dweight = sequence.temporary(desc.diff_weights_desc());
  const Source dbias = sequence.temporary(g.bias);
  std::vector<Sequence::Argument> arguments{
      {DNNL_ARG_DIFF_DST, input(0)}, {DNNL_ARG_SRC, input(1)}, {DNNL_ARG_DIFF_WEIGHTS, dweight}};
  if (problem.bias) arguments.push_back({DNNL_ARG_DIFF_BIAS, dbias});
  sequence.add(desc, arguments);
  sequence.reorder(dweight, desc.diff_weights_desc(), output(0), g.weight, problem.accumulates[0]);
  if (problem.bias) sequence.reorder(dbias, g.bias, output(1), g.bias, problem.accumulates[1]);
  return true;
}

}  // namespace

KernelPointer onednn_convolution(const ConvolutionProblem& problem) {
  constexpr std::array kBuilders{add_forward, add_input_gradient, add_weight_gradient};
  auto sequence = std::make_unique<Sequence>();
  try {
    if (kBuilders.at(static_cast<std::size_t>(problem.pass))(*sequence, problem)) return sequence;
  } catch (const dnnl::error& error) {
    if (error.status != dnnl_unimplemented && error.status != dnnl_invalid_arguments) throw;
  }
  return nullptr;
}

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace tutti::cpu
