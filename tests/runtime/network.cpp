#include "tests/runtime/network.h"

#include <cmath>

#include "runtime/ops/batch_norm.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/usage.h"
#include "runtime/passes/verify.h"

namespace tutti::test {
namespace {

using math::ActivationKind;

constexpr std::int64_t kSamples = 12;
constexpr int kDeepestResidual = 3;

}  // namespace

Network::Network(Device& device, DType dtype, const Random& random)
    : rig_(device, dtype),
      random_(random),
      image_(rig_.input(rig_.type({kSamples, 3, 5, 4}), random_.values(kSamples * 3 * 5 * 4))),
      control_(rig_.control({.samples = kSamples})) {}

TensorId Network::parameter(const Shape& shape, Layout layout) {
  const double bound = std::sqrt(3 / static_cast<double>(element_count(axes_from(shape, 1))));
  return parameters_.emplace_back(
      rig_.parameter(rig_.type(shape, layout), random_.values(element_count(shape), -bound, bound)));
}

TensorId Network::convolution(TensorId x, std::int64_t channels) {
  const TensorId weight = parameter({channels, rig_.graph().shape(x)[1], 3, 3}, Layout::channels_last);
  return ops::convolution(rig_.graph(), x, weight, parameter({channels}), {{3, 3}, {1, 1}, {1, 1}, {1, 1}}, 1);
}

TensorId Network::linear(TensorId x, std::int64_t features) {
  const TensorId weight = parameter({features, rig_.graph().shape(x).back()});
  return ops::linear(rig_.graph(), x, weight, parameter({features}));
}

TensorId Network::batch_norm(TensorId x) {
  const std::int64_t channels = rig_.graph().shape(x)[1];
  const auto running = [&] { return rig_.input(rig_.type({channels}), Values(channels, 1)); };
  ops::BatchNorm op;
  op.eps = 0.1;  // or a channel that a ReLU has all but emptied would magnify rounding
  return ops::batch_norm(rig_.graph(), x, {parameter({channels}), parameter({channels}), running(), running()},
                         control_, op);
}

TensorId Network::activation(TensorId x, ActivationKind kind) { return ops::activation(rig_.graph(), x, kind); }

TensorId Network::pool(TensorId x, ops::PoolKind kind) {
  return ops::pool(rig_.graph(), x, kind, {{3, 3}, {1, 1}, {1, 1}, {1, 1}});
}

TensorId Network::add(TensorId a, TensorId b) { return ops::add(rig_.graph(), a, b); }

TensorId Network::flatten(TensorId x) {
  return ops::reshape(rig_.graph(), x, {kSamples, rig_.graph().type(x).count() / kSamples});
}

TensorId Network::random_layer(TensorId x, int depth) {
  const Shape& shape = rig_.graph().shape(x);
  const bool is_image = shape.size() > 2;
  switch (random_.between(0, depth < kDeepestResidual ? 12 : 9)) {
    case 0:
    case 1:
      return is_image ? convolution(x, shape[1]) : linear(x, shape[1]);
    case 2:
    case 3:
      return batch_norm(x);
    case 4:
    case 5:
      return activation(x);
    case 6:
      return activation(x, random_.coin() ? ActivationKind::gelu : ActivationKind::tanh);
    case 7:
      return is_image ? pool(x, random_.coin() ? ops::PoolKind::max : ops::PoolKind::average) : activation(x);
    case 8:
      return ops::dropout(rig_.graph(), x, control_, 0.25, rig_.graph().nodes().size());
    case 9:
      return ops::reshape(rig_.graph(), flatten(x), shape);
    default:
      break;
  }
  const TensorId body = random_layers(x, random_.between(0, 3), depth + 1);
  const TensorId shortcut = random_layers(x, random_.pick({0, 0, 1}), depth + 1);
  const TensorId sum = random_.coin() ? add(body, shortcut) : add(shortcut, body);
  return random_.coin() ? activation(sum) : sum;
}

TensorId Network::random_layers(TensorId x, std::int64_t count, int depth) {
  for (std::int64_t i = 0; i < count; ++i) x = random_layer(x, depth);
  return x;
}

TensorId Network::random_stack() {
  const TensorId stem = random_layers(image_, random_.between(0, 1), 0);
  const TensorId features = random_layers(convolution(stem, random_.pick({1, 5, 16})), 5, 0);
  return random_layers(linear(flatten(features), 7), 4, 0);
}

TensorId Network::random_branches() {
  std::vector tensors{convolution(image_, random_.pick({5, 16}))};
  const auto any = [&] { return tensors[random_.between(0, std::ssize(tensors) - 1)]; };
  const auto mostly_latest = [&] { return random_.between(0, 2) > 0 ? tensors.back() : any(); };
  for (int step = 0; step < 14; ++step) {
    const TensorId x = mostly_latest();
    tensors.push_back(random_.between(0, 3) == 0 ? add(x, any()) : random_layer(x, kDeepestResidual));
  }
  for (std::int64_t left = random_.between(0, 2); left > 0; --left) add_side_output(any());
  // As in a model, every layer feeds the output.
  const Usage usage(rig_.graph());
  TensorId output = tensors.back();
  for (const TensorId id : tensors) {
    if (id != tensors.back() && usage[id].reads == 0) output = add(output, id);
  }
  return output;
}

void Network::finish(TensorId output, bool fuses, bool accumulate) {
  Graph& graph = rig_.graph();
  kept_output_ = rig_.keep(output);
  verify(graph);
  output_gradient_ = random_.values(graph.type(output).count());
  differentiate(graph, output, rig_.copy_to_arena(rig_.input(graph.type(output), output_gradient_)), accumulate);
  verify(graph);
  if (fuses) fuse(graph, {.kept = side_outputs_});
  verify(graph);
  for (TensorId& id : side_outputs_) id = rig_.keep(id);
}

}  // namespace tutti::test
