#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"
#include "trainer/model/layer.h"
#include "trainer/model/parameter_store.h"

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
};

// The smallest of the tables that the model's input holds ids for.
struct IdRange {
  std::string layer;
  std::int64_t rows = 0;
};

// What layers build with: it names their parameters, and says where an error arose.
class ModelBuilder {
 public:
  struct Options {
    bool training = true;
    std::uint64_t seed = 0;
    TensorId control = kNoTensor;
    std::size_t gradient_offset = 0;  // of this rank's gradients in their region
    int ranks = 1;
    DType precision = DType::f32;
    TensorId input = kNoTensor;
    bool shares_differ = false;    // some ranks get one sample less than the tensors have room for
    bool is_new_run = false;       // what would ruin training is refused, but a stored run goes on
    bool is_lone_sample = false;   // a batch has no other, on any rank
    bool input_is_scalar = false;  // its samples have shape [1] as values, and no axis as ids
  };

  ModelBuilder(Graph& graph, ParameterStore& state, Options options)
      : graph_(graph), state_(state), options_(options) {}

  TensorId apply(const Layer& layer, TensorId x);
  TensorId apply(const std::vector<Layer>& layers, TensorId x);

  // A bf16 parameter is a cast of its fp32 master.
  TensorId parameter(const std::string& name, const TensorType& type, Initial initial, ParameterRole role);
  TensorId statistic(const std::string& name, const TensorType& type, Initial initial);

  // An embedding's weight [rows, width], in the master dtype.
  TensorId table(const Shape& shape, Initial initial, bool sparse);

  // The table of an earlier embedding layer, as this layer's weight. Rejects one that is sparse or of another shape.
  TensorId tied_weight(const std::string& layer, const TensorType& type);

  // The model's input as ids into a table. Rejects any other `x`.
  TensorId ids(TensorId x, std::int64_t rows);

  // From here on, the steps of a sequence at which `mask` [N, T] (i32) is 0 are padding.
  void mask_steps(TensorId mask) {
    mask_ = mask;
    has_masked_ |= mask != kNoTensor;
  }

  // For a layer that leaves no time steps.
  void end_mask() { mask_ = kNoTensor; }

  // Rejects an `x` that is not [N, T, features], or has not the mask's steps. Gives kNoTensor if nothing is masked.
  [[nodiscard]] TensorId step_mask(TensorId x) const;

  Graph& graph() { return graph_; }
  [[nodiscard]] bool training() const { return options_.training; }
  [[nodiscard]] bool is_new_run() const { return options_.is_new_run; }
  [[nodiscard]] bool frozen() const { return state_.freezing().covers(scope_); }
  [[nodiscard]] DType precision() const { return options_.precision; }
  [[nodiscard]] TensorId mask() const { return mask_; }
  [[nodiscard]] bool has_masked() const { return has_masked_; }
  [[nodiscard]] bool is_lone_sample() const { return options_.is_lone_sample; }
  [[nodiscard]] std::int64_t smallest_share(TensorId x) const {
    return graph_.shape(x)[0] - (options_.shares_differ ? 1 : 0);
  }
  [[nodiscard]] const std::optional<IdRange>& id_range() const { return id_range_; }
  [[nodiscard]] int ranks() const { return options_.ranks; }
  [[nodiscard]] TensorId control() const { return options_.control; }
  [[nodiscard]] std::uint64_t dropout_key() const;
  [[nodiscard]] const std::vector<LayerSummary>& summaries() const { return summaries_; }

 private:
  struct Table {
    TensorId weight;
    bool sparse;
  };

  // Gives the full name of one of this layer's tensors. Rejects one that another layer has taken.
  std::string claim_name(const std::string& name);

  // In `region`, unless the layer is frozen.
  TensorId declare(const std::string& name, const TensorType& type, Region region, Initial initial, ParameterRole role);

  Graph& graph_;
  ParameterStore& state_;
  Options options_;
  std::string scope_;
  int depth_ = 0;
  TensorId mask_ = kNoTensor;
  bool has_masked_ = false;
  std::int64_t parameters_ = 0;
  std::int64_t frozen_parameters_ = 0;
  std::optional<IdRange> id_range_;
  std::map<std::string, Table> tables_;  // by layer
  std::set<std::string> names_;
  std::map<std::string, std::string> tensor_owners_;
  std::vector<LayerSummary> summaries_;
};

// Rejects a `freeze` that names no layer, or leaves nothing to train.
void check_freezing(const ParameterStore& state, const std::vector<LayerSummary>& layers, const std::string& run_file);

}  // namespace tutti
