#include "runtime/cuda/cudnn_graph.h"

namespace tutti::cuda {
namespace {

using Tensor = CudnnGraph::Tensor;

constexpr std::int64_t kMostEngines = 4;  // each may take seconds to compile

void require(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw CudnnRefusal(cudnnGetErrorString(status));
}

class Describe {
 public:
  explicit Describe(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created = nullptr;
    require(cudnnBackendCreateDescriptor(type, &created));
    descriptor_.reset(created);
  }

  template <class List>
  Describe& list(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const List& values) {
    require(cudnnBackendSetAttribute(descriptor_.get(), name, type, std::ssize(values),
                                     static_cast<const void*>(std::data(values))));
    return *this;
  }
  template <class Value>
  Describe& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, Value value) {
    return list(name, type, std::array{value});
  }
  Describe& set(cudnnBackendAttributeName_t name, const CudnnDescriptor& other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }

  CudnnDescriptor unfinished() { return std::move(descriptor_); }
  CudnnDescriptor finish() {
    require(cudnnBackendFinalize(descriptor_.get()));
    return std::move(descriptor_);
  }

 private:
  CudnnDescriptor descriptor_;
};

std::vector<cudnnBackendDescriptor_t> pointers_to(const std::vector<CudnnDescriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> pointers;
  pointers.reserve(descriptors.size());
  for (const CudnnDescriptor& descriptor : descriptors) pointers.push_back(descriptor.get());
  return pointers;
}

std::vector<CudnnDescriptor> ranked_engines(const CudnnDescriptor& graph) {
  const CudnnDescriptor heuristic = Describe(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                        .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
                                        .finish();
  std::int64_t count = 0;
  const auto fetch = [&](std::int64_t wanted, void* results) {
    require(cudnnBackendGetAttribute(heuristic.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                     wanted, &count, results));
  };
  fetch(0, nullptr);
  std::vector<CudnnDescriptor> engines(std::min(count, kMostEngines));
  if (engines.empty()) return engines;
  for (CudnnDescriptor& engine : engines) engine = Describe(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).unfinished();
  fetch(std::ssize(engines), static_cast<void*>(pointers_to(engines).data()));
  engines.resize(std::min(count, std::ssize(engines)));
  return engines;
}

// The two ways to name the handle are deprecated from cuDNN 9.8 on, but have no successor that runs on older ones.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
constexpr auto kGraphHandle = CUDNN_ATTR_OPERATIONGRAPH_HANDLE;
constexpr auto kPlanHandle = CUDNN_ATTR_EXECUTION_PLAN_HANDLE;
#pragma GCC diagnostic pop

}  // namespace

CudnnGraph::Type CudnnGraph::Type::transposed() const {
  Type other = *this;
  std::swap(other.sizes[2], other.sizes[3]);
  std::swap(other.strides[2], other.strides[3]);
  return other;
}

CudnnGraph::Type CudnnGraph::packed(const Axes& sizes) {
  return {sizes, {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1}};
}

Tensor CudnnGraph::tensor(const Type& type, const CudnnPlace& place) {
  constexpr std::int64_t kTensorAlignment = 16;
  return &tensors_.emplace_back(
      Entry{type, place,
            Describe(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type.values)
                .list(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, type.sizes)
                .list(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, type.strides)
                .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, std::int64_t{std::ssize(tensors_) + 1})
                .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, kTensorAlignment)
                .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, place.kind == CudnnPlace::nowhere)
                .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, place.kind == CudnnPlace::constant)
                .finish()});
}

Tensor CudnnGraph::constant(float value) {
  return tensor(packed({1, 1, 1, 1}), {.kind = CudnnPlace::constant, .value = value});
}

Tensor CudnnGraph::in_workspace(const Type& type) {
  const std::size_t offset = workspace_bytes_;
  workspace_bytes_ += round_up<std::size_t>(type.sizes[0] * type.strides[0] * sizeof(float), kLibraryAlignment);
  return tensor(type, {.kind = CudnnPlace::workspace, .offset = offset});
}

Tensor CudnnGraph::multiply(Tensor a, Tensor b, Tensor result) {
  settings_.push_back(Describe(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                          .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                          .finish());
  operations_.push_back(Describe(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a->descriptor)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b->descriptor)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result->descriptor)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings_.back())
                            .finish());
  return result;
}

Tensor CudnnGraph::reduce(cudnnReduceTensorOp_t how, Tensor x, Tensor result) {
  settings_.push_back(Describe(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                          .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                          .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, how)
                          .finish());
  operations_.push_back(Describe(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                            .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings_.back())
                            .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x->descriptor)
                            .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result->descriptor)
                            .finish());
  return result;
}

Tensor CudnnGraph::reshape(Tensor x, Tensor result) {
  operations_.push_back(Describe(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                            .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x->descriptor)
                            .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result->descriptor)
                            .finish());
  return result;
}

Tensor CudnnGraph::map(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs, Tensor result,
                       std::optional<std::int64_t> axis) {
  const cudnnDataType_t precision = result->type.values == CUDNN_DATA_BOOLEAN ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
  Describe setting(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  setting.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision);
  if (axis) setting.set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, *axis);
  settings_.push_back(setting.finish());

  constexpr std::array kInputs{CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                               CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Describe operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings_.back());
  for (std::size_t i = 0; i < inputs.size(); ++i) operation.set(kInputs.at(i), inputs[i]->descriptor);
  operations_.push_back(operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result->descriptor).finish());
  return result;
}

Tensor CudnnGraph::map(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs) {
  return map(mode, inputs, tensor(inputs[0]->type.of(CUDNN_DATA_FLOAT)));
}

// The workspace holds the graph's own tensors, and then what the engine asks for.
class CudnnPlan::Runner : public Kernel {
 public:
  explicit Runner(std::shared_ptr<const CudnnPlan> plan) : plan_(std::move(plan)) {}

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return with_room_to_align(plan_->graph_.workspace_bytes_ + plan_->engine_bytes_);
  }

  void run(const Operands& operands) override {
    if (operands.inputs != bound_.inputs || operands.outputs != bound_.outputs ||
        operands.workspace != bound_.workspace) {
      bind(operands);
    }
    const cudnnStatus_t status = cudnnBackendExecute(plan_->dnn_, plan_->plan_.get(), addresses_.get());
    if (status != CUDNN_STATUS_SUCCESS) {
      throw CudnnRefusal(fmt::format("cuDNN cannot run a fused kernel: {}", cudnnGetErrorString(status)));
    }
  }

 private:
  static const void* address_of(const CudnnPlace& place, const Operands& operands) {
    if (place.kind == CudnnPlace::constant) return &place.value;
    if (place.kind == CudnnPlace::workspace) return aligned_workspace(operands) + place.offset;
    return (place.kind == CudnnPlace::input ? operands.inputs[place.operand] : operands.outputs[place.operand]) +
           place.offset;
  }

  void bind(const Operands& operands) {
    const CudnnGraph& graph = plan_->graph_;
    std::vector<std::int64_t> ids;
    std::vector<const void*> pointers;
    for (std::int64_t index = 0; index < std::ssize(graph.tensors_); ++index) {
      const CudnnPlace& place = graph.tensors_[index].place;
      if (place.kind == CudnnPlace::nowhere) continue;
      ids.push_back(index + 1);
      pointers.push_back(address_of(place, operands));
    }
    addresses_ = Describe(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                     .list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
                     .list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
                     .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
                          aligned_workspace(operands) + graph.workspace_bytes_)
                     .finish();
    bound_ = operands;
  }

  std::shared_ptr<const CudnnPlan> plan_;
  Operands bound_;
  CudnnDescriptor addresses_;
};

KernelPointer CudnnPlan::kernel(std::shared_ptr<const CudnnPlan> plan) {
  return std::make_unique<Runner>(std::move(plan));
}

std::shared_ptr<const CudnnPlan> CudnnPlan::choose(const Libraries& libraries, CudnnGraph graph,
                                                   const std::function<bool(Kernel&)>& accept) {
  const auto plan = std::make_shared<CudnnPlan>();
  plan->dnn_ = libraries.dnn.get();
  plan->graph_ = std::move(graph);
  plan->finished_graph_ =
      Describe(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
          .list(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, pointers_to(plan->graph_.operations_))
          .set(kGraphHandle, CUDNN_TYPE_HANDLE, plan->dnn_)
          .finish();
  for (CudnnDescriptor& engine : ranked_engines(plan->finished_graph_)) {
    try {
      plan->plan_.reset();
      plan->engine_ = std::move(engine);
      plan->plan_ = Describe(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, plan->engine_)
                        .set(kPlanHandle, CUDNN_TYPE_HANDLE, plan->dnn_)
                        .finish();
      std::int64_t bytes = 0;
      require(cudnnBackendGetAttribute(plan->plan_.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                                       nullptr, &bytes));
      plan->engine_bytes_ = bytes;
      if (plan->graph_.workspace_bytes_ + bytes <= usable_workspace(libraries) && accept(*kernel(plan))) return plan;
    } catch (const CudnnRefusal&) {
      forget_last_error();
    }
  }
  return nullptr;
}

}  // namespace tutti::cuda
