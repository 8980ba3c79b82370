#include "runtime/ops/batch_norm.h"

#include "runtime/math/batch_norm.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/control.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

TensorType sums_type(const Shape& x) { return {{x[1], sizeof(math::ChannelSums) / sizeof(double)}, DType::f64}; }

TensorType saved_type(const TensorType& x) { return x.master({2, x.shape[1]}); }

// What both gradient ops start with.
std::vector<Slot> backward_inputs(const TensorType& x) {
  const TensorType channels = x.master({x.shape[1]});
  return {x, x, channels, channels, saved_type(x), StepControl::type()};
}

}  // namespace

std::vector<std::string> BatchNorm::describe() const {
  return {training ? "" : "fixed statistics", training && sync ? "sync" : "", relu ? "relu" : ""};
}

std::vector<std::string> BatchNormBackward::describe() const { return {relu ? "relu" : ""}; }

Signature BatchNorm::infer(const GivenTypes& given) const {
  const TensorType x = given.input(kX, 2).with(Layout::channels_last);
  const TensorType channels = x.master({x.shape[1]});
  const Slot shift = training ? channels : optional(channels);
  Signature signature{{x, channels, shift, shift, channels, StepControl::type(), optional(x),
                       only_if(training && sync, sums_type(x.shape))},
                      {given.input(kX)}};
  if (training) {
    signature.outputs.insert(signature.outputs.end(),
                             {saved_type(x), given.updated_input(kRunningMean), given.updated_input(kRunningVar)});
  }
  return signature;
}

Signature BatchNormSums::infer(const GivenTypes& given) const {
  const TensorType x = given.input(0, 2).with(Layout::channels_last);
  return {{x, StepControl::type()}, {sums_type(x.shape)}};
}

Signature BatchNormGradientSums::infer(const GivenTypes& given) const {
  const TensorType x = given.input(kX, 2).with(Layout::channels_last);
  return {backward_inputs(x), {sums_type(x.shape), sums_type(x.shape)}};
}

Signature BatchNormGradient::infer(const GivenTypes& given) const {
  const TensorType x = given.input(kX, 2).with(Layout::channels_last);
  const TensorType channels = x.master({x.shape[1]});
  const Slot sums = only_if(given.has_input(kOwnSums), sums_type(x.shape));
  Signature signature{backward_inputs(x), {optional(x), channels, channels}};
  signature.inputs.insert(signature.inputs.end(), {sums, sums, optional(x)});
  if (given.has_input(kY)) signature.outputs.emplace_back(x);
  return signature;
}

void BatchNorm::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  Graph& graph = backward.graph();
  const std::vector<TensorId>& in = node.inputs;
  if (!training) {
    // A frozen layer, whose fixed statistics leave only a scale for each channel.
    backward.emit(
        node.op,
        {output_gradient, in[kWeight], kNoTensor, kNoTensor, in[kRunningVar], in[kControl], kNoTensor, kNoTensor},
        {in[kX]});
    return;
  }
  std::vector inputs{output_gradient, in[kX], in[kWeight], in[kBias], node.outputs[kSaved], in[kControl]};
  std::vector sums{kNoTensor, kNoTensor};
  if (sync) {
    sums = graph.add_node(make_op<BatchNormGradientSums>(), inputs).outputs;
    graph.add_node(make_op<AllReduce>(), {}, {sums.back()});
  }
  inputs.insert(inputs.end(), {sums.front(), sums.back(), kNoTensor});
  backward.emit(make_op<BatchNormGradient>(), inputs, {in[kX], in[kWeight], in[kBias]});
}

TensorId batch_norm(Graph& graph, TensorId x, const BatchNormState& state, TensorId control, const BatchNorm& op) {
  x = to_layout(graph, x, Layout::channels_last);
  TensorId sums = kNoTensor;
  if (op.training && op.sync) {
    sums = graph.apply(make_op<BatchNormSums>(), {x, control});
    graph.add_node(make_op<AllReduce>(), {}, {sums});
  }
  return graph.apply(make_op<BatchNorm>(op),
                     {x, state.weight, state.bias, state.running_mean, state.running_var, control, kNoTensor, sums});
}

}  // namespace tutti::ops
