#include "runtime/cuda/cudnn/engines.h"

#include <cudnn_frontend.h>

#include <limits>
#include <unordered_map>

#include "runtime/base/error.h"
#include "runtime/cuda/kernels/attention_mask.h"
#include "runtime/cuda/workspace.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/convolution.h"

// One file, since the front end's headers take a minute to compile.
namespace tutti::cuda {
namespace {

namespace frontend = cudnn_frontend;
using Value = std::shared_ptr<frontend::graph::Tensor_attributes>;

frontend::DataType_t data_type(DType dtype) {
  using enum frontend::DataType_t;
  if (is_half(dtype)) return dtype == DType::bf16 ? BFLOAT16 : HALF;
  return dtype == DType::f64 ? DOUBLE : FLOAT;
}

// A part of one of the node's operands, as cuDNN sees it.
struct View {
  std::size_t operand = 0;
  Shape sizes, strides;
  DType dtype = DType::f32;
  std::int64_t first_value = 0;
};

class CudnnGraph {
 public:
  CudnnGraph(const CudnnTarget& target, DType dtype) : handle_(target.handle) {
    const frontend::DataType_t wide = data_type(master_dtype(dtype));
    graph_.set_io_data_type(data_type(dtype)).set_intermediate_data_type(wide).set_compute_data_type(wide);
    graph_.set_sm_version(target.architecture);
  }

  frontend::graph::Graph* operator->() { return &graph_; }

  Value input(const View& view) { return bind(graph_.tensor({}), view, false); }
  void output(const Value& value, const View& view) { bind(value, view, true)->set_output(true); }

  void run(std::int64_t plan, const Operands& operands) {
    for (std::int64_t id = 1; const Binding& binding : bindings_) {
      const std::byte* start = binding.is_output ? operands.outputs[binding.operand] : operands.inputs[binding.operand];
      addresses_[id++] = const_cast<std::byte*>(start) + binding.offset;
    }
    auto status = graph_.execute_plan_at_index(handle_, addresses_, aligned_workspace(operands), plan);
    if (status.is_bad()) fail("cuDNN cannot run its plan: {}", status.get_message());
  }

 private:
  struct Binding {
    bool is_output;
    std::size_t operand, offset;
  };

  Value bind(const Value& value, const View& view, bool is_output) {
    bindings_.push_back({is_output, view.operand, view.first_value * size_of(view.dtype)});
    value->set_dim(view.sizes).set_stride(view.strides).set_data_type(data_type(view.dtype));
    value->set_uid(std::ssize(bindings_));
    return value;
  }

  cudnnHandle_t handle_;
  frontend::graph::Graph graph_;
  std::vector<Binding> bindings_;
  std::unordered_map<std::int64_t, void*> addresses_;
};

// cuDNN has no convolution over one axis, so that becomes an image of one row.
Shape with_row(Shape values, std::size_t first_axis, std::int64_t of_row) {
  if (values.size() == first_axis + 1) values.insert(values.begin() + static_cast<std::ptrdiff_t>(first_axis), of_row);
  return values;
}

View channels_last(std::size_t operand, const TensorType& type) {
  const Shape sizes = with_row(type.shape, 2, 1);
  Shape strides(sizes.size(), 1);
  strides[0] = element_count(axes_from(sizes, 1));
  for (std::size_t axis = 2; axis < sizes.size(); ++axis) {
    strides[axis] = sizes[1] * element_count(axes_from(sizes, axis + 1));
  }
  return {operand, sizes, strides, type.dtype};
}

template <class Attributes>
Attributes over(const ops::Window& window) {
  Attributes attributes;
  attributes.set_padding(with_row(window.padding, 0, 0)).set_stride(with_row(window.stride, 0, 1));
  return attributes.set_dilation(with_row(window.dilation, 0, 1));
}

// cuDNN finds the groups from the shapes.
void describe_convolution(CudnnGraph& graph, const ops::Window& window, const NodeTypes& types) {
  using namespace frontend::graph;  // NOLINT(google-build-using-namespace)
  const Value first = graph.input(channels_last(0, types.input(0)));
  const Value second = graph.input(channels_last(1, types.input(1)));
  const View result = channels_last(0, types.output(0));
  if (types.node.as<ops::ConvolutionInputGradient>() != nullptr) {
    graph.output(graph->conv_dgrad(first, second, over<Conv_dgrad_attributes>(window)), result);
    return;
  }
  if (types.node.as<ops::ConvolutionWeightGradient>() != nullptr) {
    graph.output(graph->conv_wgrad(first, second, over<Conv_wgrad_attributes>(window)), result);
    return;
  }
  Value y = graph->conv_fprop(first, second, over<Conv_fprop_attributes>(window));
  if (types.node.inputs[2] != kNoTensor) {
    Shape per_channel(result.sizes.size(), 1);
    per_channel[1] = result.sizes[1];
    const Value bias = graph.input(channels_last(2, {per_channel, result.dtype}));
    y = graph->pointwise(y, bias, Pointwise_attributes().set_mode(frontend::PointwiseMode_t::ADD));
  }
  if (types.node.as<ops::Convolution>()->relu) {
    y = graph->pointwise(y, Pointwise_attributes().set_mode(frontend::PointwiseMode_t::RELU_FWD));
  }
  graph.output(y, result);
}

void describe_attention(CudnnGraph& graph, const ops::AttentionPass& op, const NodeTypes& types, bool deterministic) {
  using Op = ops::AttentionPass;
  const ops::AttentionSizes size(op, types.input(Op::kQkv).shape);
  const auto heads = [&](std::size_t operand, std::int64_t parts, std::int64_t part) {
    const std::int64_t row = parts * size.width;
    return View{operand,
                {size.samples, size.heads, size.steps, size.head_width},
                {size.steps * row, size.head_width, row, 1},
                types.dtype(),
                part * size.width};
  };
  const auto per_query = [&](std::size_t operand) {
    return View{operand, {size.samples, size.heads, size.steps, 1}, {size.heads * size.steps, size.steps, 1, 1}};
  };
  const auto configured = [&](auto attributes) {
    attributes.set_attn_scale(static_cast<float>(size.scale)).set_causal_mask(size.causal);
    if (types.node.inputs[Op::kMask] == kNoTensor) return attributes;
    const Shape sizes = bias_shape(types);
    Shape strides(sizes.size());
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) strides[axis] = element_count(axes_from(sizes, axis + 1));
    return attributes.set_bias(graph.input({Op::kMask, sizes, strides}));
  };
  const Value queries = graph.input(heads(Op::kQkv, 3, 0));
  const Value keys = graph.input(heads(Op::kQkv, 3, 1));
  const Value values = graph.input(heads(Op::kQkv, 3, 2));
  if (types.node.as<ops::Attention>() != nullptr) {
    const auto [y, log_sums] =
        graph->sdpa(queries, keys, values, configured(frontend::graph::SDPA_attributes().set_generate_stats(true)));
    graph.output(y, heads(0, 1, 0));
    graph.output(log_sums, per_query(1));
    return;
  }
  const Value y = graph.input(heads(Op::kY, 1, 0));
  const Value dy = graph.input(heads(Op::kDy, 1, 0));
  const Value log_sums = graph.input(per_query(Op::kLogSums));
  const auto gradients = graph->sdpa_backward(
      queries, keys, values, y, dy, log_sums,
      configured(frontend::graph::SDPA_backward_attributes().set_deterministic_algorithm(deterministic)));
  for (std::int64_t part = 0; part < 3; ++part) graph.output(gradients.at(part), heads(0, 3, part));
}

frontend::error_t find_plans(CudnnGraph& graph, const CudnnTarget& target, DType dtype) {
  if (target.handle == nullptr) {
    const auto described = std::make_shared<frontend::DeviceProperties>();
    if (auto status = described->deserialize({target.description.begin(), target.description.end()}); status.is_bad()) {
      return status;
    }
    graph->set_device_properties(described);
  }
  auto status = graph->validate();
  if (status.is_good()) status = graph->build_operation_graph(target.handle);
  if (status.is_good())
    status = graph->create_execution_plans({frontend::HeurMode_t::A, frontend::HeurMode_t::FALLBACK});
  if (status.is_bad()) return status;

  using enum frontend::NumericalNote_t;
  std::vector unwanted{DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION};
  if (dtype == DType::f32 && !target.tf32) unwanted.push_back(TENSOR_CORE);
  if (target.deterministic) unwanted.push_back(NONDETERMINISTIC);
  graph->deselect_numeric_notes(unwanted);
  return graph->check_support();
}

// The front end's messages may hold a whole log.
std::string brief(const std::string& message) {
  constexpr std::size_t kLongest = 240;
  return message.substr(0, std::min(message.find('\n'), kLongest));
}

}  // namespace

std::string offer_engines(const CudnnTarget& target, const KernelRequest& request,
                          const std::function<bool(KernelPointer)>& take) {
  if (std::max({request.input(0).count(), request.output(0).count()}) > std::numeric_limits<int>::max()) {
    return "a tensor has 2^31 values or more";
  }
  const auto graph = std::make_shared<CudnnGraph>(target, request.dtype());
  if (const auto* op = request.node.as<ops::AttentionPass>()) {
    describe_attention(*graph, *op, request, target.deterministic);
  } else {
    describe_convolution(*graph, request.node.as<ops::ConvolutionPass>()->window, request);
  }
  if (auto status = find_plans(*graph, target, request.dtype()); status.is_bad()) return brief(status.get_message());

  std::string refusal = "it has no engine";
  bool has_offered = false;
  for (std::int64_t plan = 0; plan < (*graph)->get_execution_plan_count(); ++plan) {
    std::int64_t bytes = 0;
    auto status = (*graph)->build_plan_at_index(plan);
    if (status.is_good()) status = (*graph)->get_workspace_size_plan_at_index(plan, bytes);
    if (status.is_bad() || std::cmp_greater(bytes, target.most_workspace)) {
      refusal = status.is_bad() ? brief(status.get_message()) : "its engine needs more workspace than there is";
      continue;
    }
    has_offered = true;
    const auto run = [graph, plan](const Operands& operands) { graph->run(plan, operands); };
    if (!take(make_kernel(run, with_room_to_align(bytes)))) break;
  }
  return has_offered ? "" : refusal;
}

}  // namespace tutti::cuda
