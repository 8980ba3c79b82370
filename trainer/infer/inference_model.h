#pragma once

#include "runtime/passes/fold_batch_norms.h"
#include "trainer/infer/head.h"
#include "trainer/infer/saved_run.h"

namespace tutti {

// A forward pass without dropout. Its tensors lie in the arena, in the exchange region, or among the weights.
struct InferenceGraph {
  Graph graph;
  std::vector<TensorId> inputs;  // normalised values, ids or bytes; in the exchange region, after the control
  // Row-major logits or normalised values, each with a mask if its padded steps are to be left out of scores.
  std::vector<ModelValue> outputs;
  std::vector<FoldedNorm> folds;
};

// A saved run's model, apart from any device and without its weights. Any number of threads may share it.
class InferenceModel {
 public:
  struct Input : Model::Input {
    io::FieldSpec field;
    Normalisation normalisation;
  };

  // With `for_scores`, a captured model that has losses gives those as its outputs, and takes all fields. Each row of
  // such an output has the batch's sum and count.
  explicit InferenceModel(SavedRun run, bool for_scores = false);

  [[nodiscard]] const SavedRun& run() const { return run_; }
  [[nodiscard]] const RunSpec& spec() const { return run_.spec; }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const ParameterStore& state() const { return model_.parameters(); }
  [[nodiscard]] const std::vector<Input>& inputs() const { return inputs_; }
  // One for each loss of the run file; and for each output, that of its first loss.
  [[nodiscard]] const std::vector<Head>& heads() const { return heads_; }
  [[nodiscard]] const std::vector<Head>& outputs() const { return outputs_; }
  // Whether samples that are larger than the crop are covered with tiles.
  [[nodiscard]] bool tiles() const;
  // Of the weights, the outputs, and an input of values: f32 or f64.
  [[nodiscard]] DType dtype() const { return master_dtype(run_.spec.precision); }

  // A smaller batch is padded to this many rows, since a captured graph may be wrong for fewer. Where padding would
  // change the results this is 1, and graph() rejects too small a batch.
  [[nodiscard]] std::int64_t least_rows() const;

  // For `rows` samples, with the inputs placed as for `room`. An input whose entry in `as_bytes` is set takes raw
  // uint8 values, which the graph normalises itself.
  [[nodiscard]] InferenceGraph graph(bool is_host, std::int64_t rows, std::int64_t room,
                                     const std::vector<bool>& as_bytes = {}) const;

 private:
  SavedRun run_;
  Model model_;
  std::vector<Input> inputs_;
  std::vector<Head> heads_, outputs_;
};

}  // namespace tutti
