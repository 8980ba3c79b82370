#include "runtime/ops/group_norm.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

struct GroupNormTypes {
  TensorType x, channels, saved;

  GroupNormTypes(const TensorType& input, std::int64_t groups)
      : x(input.with(Layout::channels_last)),
        channels(x.master({x.shape[1]})),
        saved(x.master({x.shape[0], groups, 2})) {
    if (x.shape[1] % groups != 0) {
      reject("groups is {}, but must divide the {} channels of samples of shape {}", groups, x.shape[1],
             to_string(axes_from(x.shape, 1)));
    }
  }
};

}  // namespace

std::vector<std::string> GroupNorm::describe() const { return {fmt::format("groups {}", groups), relu ? "relu" : ""}; }

std::vector<std::string> GroupNormGradient::describe() const {
  return {fmt::format("groups {}", groups), relu ? "relu" : ""};
}

Signature GroupNorm::infer(const GivenTypes& given) const {
  const GroupNormTypes types(given.input(0, 2), groups);
  return {{types.x, types.channels, types.channels}, {given.input(0), types.saved}};
}

Signature GroupNormGradient::infer(const GivenTypes& given) const {
  const GroupNormTypes types(given.input(kX, 2), groups);
  return {{types.x, types.x, types.channels, types.channels, types.saved},
          {optional(types.x), types.channels, types.channels}};
}

void GroupNorm::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  const std::vector<TensorId>& in = node.inputs;
  backward.emit(make_op<GroupNormGradient>(groups), {output_gradient, in[0], in[1], in[2], node.outputs[1]}, in);
}

TensorId group_norm(Graph& graph, TensorId x, TensorId weight, TensorId bias, const GroupNorm& op) {
  return graph.apply(make_op<GroupNorm>(op), {to_layout(graph, x, Layout::channels_last), weight, bias});
}

}  // namespace tutti::ops
