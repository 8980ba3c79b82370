#include "runtime/passes/fold_batch_norms.h"

#include <set>
#include <utility>

#include "runtime/ops/batch_norm.h"
#include "runtime/ops/bias.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/linear.h"
#include "runtime/passes/usage.h"

namespace tutti {
namespace {

using ops::BatchNorm;

// Folds one at a time. Nodes keep their indices meanwhile, and one that has gone has no op.
class Folder {
 public:
  Folder(Graph& graph, const std::vector<TensorId>& kept) : graph_(graph), usage_(graph, kept) {}

  std::optional<FoldedNorm> fold(Node& norm) {
    const BatchNorm& op = *norm.as<BatchNorm>();
    const std::vector<TensorId> in = norm.inputs;
    Node* const last = sole_feeder(in[BatchNorm::kX]);
    if (last == nullptr || op.training) return std::nullopt;
    Node* const product = last->as<ops::Bias>() != nullptr ? sole_feeder(last->inputs[0]) : last;
    if (product == nullptr || !has_channel_weights(*product)) return std::nullopt;
    const TensorId weight = stored(product->inputs[1]);
    if (weight == kNoTensor) return std::nullopt;

    const auto* transposed = product->as<ops::ConvolutionInputGradient>();
    const TensorId bias = transposed == nullptr ? last->inputs[2] : (last == product ? kNoTensor : last->inputs[1]);
    FoldedNorm folded{graph_.tensor(weight),
                      bias == kNoTensor ? std::nullopt : std::optional(graph_.tensor(stored(bias))),
                      graph_.tensor(in[BatchNorm::kWeight]),
                      graph_.tensor(in[BatchNorm::kBias]),
                      graph_.tensor(in[BatchNorm::kRunningMean]),
                      graph_.tensor(in[BatchNorm::kRunningVar]),
                      op.eps,
                      transposed == nullptr ? 0 : transposed->groups};
    if (bias != kNoTensor && stored(bias) != bias) *sole_feeder(bias) = {};

    // The norm's place goes to the node that adds the bias.
    const std::vector<TensorId> outputs = norm.outputs;
    if (transposed == nullptr) {
      norm = std::exchange(*product, {});
    } else {
      if (last != product) *last = {};
      norm = {make_op<ops::Bias>(), {product->outputs[0], kNoTensor}, {}, product->layer, {}};
    }
    norm.outputs = outputs;
    norm.inputs.back() = cast_first(in[BatchNorm::kBias], graph_.type(outputs[0]).dtype, norm.layer);
    return folded;
  }

  void finish() {
    std::erase_if(graph_.nodes(), [](const Node& node) { return node.op == nullptr; });
    graph_.nodes().insert(graph_.nodes().begin(), casts_.begin(), casts_.end());
  }

 private:
  Node* sole_feeder(TensorId id) {
    const Usage::Entry& link = usage_[id];
    return link.producer && link.reads == 1 ? &graph_.nodes()[*link.producer] : nullptr;
  }

  // A linear layer's units are the norm's channels only if there is no axis between.
  [[nodiscard]] bool has_channel_weights(const Node& node) const {
    if (node.as<ops::Linear>() != nullptr) return graph_.shape(node.outputs[0]).size() == 2;
    return node.as<ops::Convolution>() != nullptr || node.as<ops::ConvolutionInputGradient>() != nullptr;
  }

  // The parameter behind an operand, unless another node reads it too.
  TensorId stored(TensorId id) {
    if (const Node* cast = sole_feeder(id); cast != nullptr && cast->as<ops::Cast>() != nullptr) id = cast->inputs[0];
    return usage_[id].reads == 1 && !usage_[id].producer ? id : kNoTensor;
  }

  TensorId cast_first(TensorId id, DType dtype, const std::string& layer) {
    if (graph_.type(id).dtype == dtype) return id;
    const TensorId result = graph_.add_tensor({graph_.shape(id), dtype});
    casts_.push_back({make_op<ops::Cast>(), {id}, {result}, layer, {}});
    return result;
  }

  Graph& graph_;
  Usage usage_;
  std::vector<Node> casts_;
};

}  // namespace

std::vector<FoldedNorm> fold_batch_norms(Graph& graph, const std::vector<TensorId>& kept) {
  graph.require_unfused("batch norms are folded");
  std::vector<FoldedNorm> folds;
  // A norm right after a folded one is left, which spares folding into a fold.
  std::set<TensorId> folded_outputs;
  Folder folder(graph, kept);
  for (Node& node : graph.nodes()) {
    if (node.as<BatchNorm>() == nullptr || folded_outputs.contains(node.inputs[BatchNorm::kX])) continue;
    if (std::optional<FoldedNorm> folded = folder.fold(node)) {
      folds.push_back(std::move(*folded));
      folded_outputs.insert(node.outputs[0]);
    }
  }
  folder.finish();
  return folds;
}

}  // namespace tutti
