#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/samples/field_spec.h"
#include "runtime/base/error.h"
#include "runtime/graph/graph.h"
#include "runtime/graph/parameter_store.h"
#include "trainer/model/model_spec.h"

namespace tutti {

inline constexpr std::int64_t kMostLayers = 10'000;

// A container's figures include those of its layers.
struct LayerSummary {
  std::string name;
  std::string kind;
  int depth = 0;
  Shape output;  // of one sample
  std::int64_t parameters = 0;
  double flops = 0;  // forward, for one sample
  std::int64_t frozen_parameters = 0;
  std::vector<std::string> from;
  std::string where, key;
  TensorId tensor = kNoTensor;  // its output

  // "run.yaml:12: layer 3 (linear)"
  [[nodiscard]] std::string label() const { return fmt::format("{}: layer {} ({})", where, name, kind); }
};

// The smallest of the tables that an input holds ids for.
struct IdRange {
  std::string layer;
  std::int64_t rows = 0;
  // A captured model names no layer, and may take other whole numbers than ids.
  std::int64_t lowest = 0;
  std::optional<std::int64_t> ignored = std::nullopt;

  [[nodiscard]] io::FieldUse use() const {
    if (!layer.empty()) return {.dtype = DType::i32, .classes = rows, .ids_of_layer = layer};
    return {.dtype = DType::i32, .ignored_class = ignored, .whole_numbers = Range{lowest, rows}};
  }
  // "the ids of layer 0 (embedding)"
  [[nodiscard]] std::string meaning() const {
    return layer.empty() ? "whole numbers for the model" : fmt::format("the ids of layer {} (embedding)", layer);
  }
};

// What passes from layer to layer.
struct ModelValue {
  TensorId tensor = kNoTensor;
  TensorId mask = kNoTensor;   // [N, T] (i32), and 0 at the steps that are padding
  TensorId count = kNoTensor;  // of a captured loss, whose sum is the tensor
};

// Of a full batch.
struct BatchFacts {
  std::int64_t size = 0;  // over all ranks
  std::int64_t smallest_local = 0;
  int ranks = 1;

  [[nodiscard]] std::int64_t largest_local() const { return ceil_div<std::int64_t>(size, ranks); }
};

// How one forward graph differs from another of the same model.
struct ForwardOptions {
  bool training = false;
  DType precision = DType::f32;
  TensorId control = kNoTensor;
  std::uint64_t seed = 0;
  std::size_t gradient_offset = 0;  // of this rank's gradients in their region
  BatchFacts batch{};
  bool is_new_run = false;      // what would ruin training is refused, but a stored run goes on
  bool rounds_factors = false;  // of products to bf16, beside activations in fp32
};

TensorId add_state_tensor(Graph& graph, const StateTensor& tensor, std::size_t gradient_offset);

// What layers build with: it finds their inputs, names their parameters, and says where an error arose.
class ModelBuilder {
 public:
  ModelBuilder(const ModelSpec& spec, Graph& graph, ParameterStore& state, const ForwardOptions& options)
      : spec_(spec), graph_(graph), state_(state), options_(options) {}

  // `as_ids` is the shape that it has if an embedding takes it.
  void add_input(const std::string& field, TensorId x, Shape as_ids);
  // A layer's output, by its full name.
  [[nodiscard]] std::optional<ModelValue> output_of(const std::string& layer) const;
  // What the present layer's `from` names.
  [[nodiscard]] const std::vector<TensorId>& operands() const { return operands_; }
  // Gives their tensors, and goes on with the first padding mask among them.
  std::vector<TensorId> join(const std::vector<ModelValue>& values);

  TensorId apply(const Layer& layer, TensorId x);
  TensorId apply(const std::vector<Layer>& layers, TensorId x);

  // A bf16 parameter is a cast of its fp32 master.
  TensorId parameter(const std::string& name, const TensorType& type, Initial initial, ParameterRole role);
  TensorId statistic(const std::string& name, const TensorType& type, Initial initial);

  // An embedding's weight [rows, width], in the master dtype.
  TensorId table(const Shape& shape, Initial initial, bool sparse);

  // The table of an earlier embedding layer, as this layer's weight. Rejects one that is sparse or of another shape.
  TensorId tied_weight(const std::string& layer, const TensorType& type);

  // One of the model's inputs as ids into a table. Rejects any other `x`.
  TensorId ids(TensorId x, std::int64_t rows);

  // From here on, the steps of a sequence at which `mask` [N, T] (i32) is 0 are padding.
  void mask_steps(TensorId mask) { mask_ = mask; }

  // For a layer that leaves no time steps.
  void end_mask() { mask_ = kNoTensor; }

  // Rejects an `x` that is not [N, T, features], or has not the mask's steps. Gives kNoTensor if nothing is masked.
  [[nodiscard]] TensorId step_mask(TensorId x) const;

  Graph& graph() { return graph_; }
  [[nodiscard]] bool training() const { return options_.training; }
  [[nodiscard]] bool is_new_run() const { return options_.is_new_run; }
  [[nodiscard]] bool frozen() const { return spec_.freezing.covers(scope_); }
  [[nodiscard]] DType precision() const { return options_.precision; }
  [[nodiscard]] TensorId mask() const { return mask_; }
  [[nodiscard]] const BatchFacts& batch() const { return options_.batch; }
  [[nodiscard]] std::optional<IdRange> id_range(TensorId input) const { return inputs_.at(input).ids; }
  [[nodiscard]] TensorId control() const { return options_.control; }
  [[nodiscard]] std::uint64_t dropout_key() const;
  [[nodiscard]] const std::vector<LayerSummary>& summaries() const { return summaries_; }

 private:
  struct Table {
    TensorId weight;
    bool sparse;
  };

  struct Input {
    Shape as_ids;
    std::optional<IdRange> ids;
  };

  // Looks in the present layer's container, then in those around it, and among the fields.
  [[nodiscard]] ModelValue find(const std::string& name) const;
  // Gives the full name of one of this layer's tensors. Rejects one that another layer has taken.
  std::string claim_name(const std::string& name);

  // In `region`, unless the layer is frozen.
  TensorId declare(const std::string& name, const TensorType& type, Region region, Initial initial, ParameterRole role);

  const ModelSpec& spec_;
  Graph& graph_;
  ParameterStore& state_;
  ForwardOptions options_;
  std::string scope_;
  std::vector<std::string> containers_;  // the scopes around it, outermost first
  TensorId mask_ = kNoTensor;
  std::vector<TensorId> operands_;
  std::int64_t parameters_ = 0;
  std::int64_t frozen_parameters_ = 0;
  std::map<std::string, TensorId> fields_;
  std::map<TensorId, Input> inputs_;
  std::map<std::string, ModelValue> outputs_;  // of the layers that have ended
  std::map<std::string, Table> tables_;        // by layer
  std::set<std::string> names_;
  std::map<std::string, std::string> tensor_owners_;
  std::vector<LayerSummary> summaries_;
};

}  // namespace tutti
