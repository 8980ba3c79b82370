#pragma once

#include <memory>

#include "trainer/infer/data_pass.h"
#include "trainer/infer/evaluation.h"

namespace tutti {

// Adds up one rank's batches on the host, in doubles. Its memory does not grow with the data beyond stated limits.
class Scorer {
 public:
  virtual ~Scorer() = default;

  virtual void add(const OutputBatch& batch) = 0;

  // Collective. Gives whether the batches are wanted once more, by add_again().
  virtual bool begin_second_pass(Communicator& /*communicator*/) { return false; }
  virtual void add_again(const OutputBatch& /*batch*/) {}

  // Collective. Fills in the targets, the loss and the scores.
  virtual void finish(Communicator& communicator, Evaluation& evaluation) = 0;
};

// For cross_entropy and binary_cross_entropy.
std::unique_ptr<Scorer> make_class_scorer(const InferenceModel& model, const EvaluationOptions& options, int ranks);

std::unique_ptr<Scorer> make_regression_scorer(const InferenceModel& model);

}  // namespace tutti
