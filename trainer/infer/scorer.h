#pragma once

#include <memory>

#include "trainer/infer/data_pass.h"
#include "trainer/infer/evaluation.h"

namespace tutti {

// Adds up one rank's batches on the host, in doubles. Its memory does not grow with the data beyond stated limits.
class Scorer {
 public:
  virtual ~Scorer() = default;

  virtual void add(const HeadBatch& batch) = 0;

  // Collective. Gives whether the batches are wanted once more, by add_again().
  virtual bool begin_second_pass(Communicator& /*communicator*/) { return false; }
  virtual void add_again(const HeadBatch& /*batch*/) {}

  // Collective. Fills in the targets, the loss and the scores, which are whole only on rank 0.
  virtual void finish(Communicator& communicator, LossScores& scores) = 0;
};

// For a head over classes. It keeps a small part of `memory` bytes in scores, for the ROC AUC.
std::unique_ptr<Scorer> make_class_scorer(const Head& head, const EvaluationOptions& options, std::size_t memory);
// Gives the scores of `classes`, but with the dice loss.
std::unique_ptr<Scorer> make_dice_scorer(const Head& head, std::unique_ptr<Scorer> classes);
// For an output that is a captured loss.
std::unique_ptr<Scorer> make_loss_scorer(const Head& head);
std::unique_ptr<Scorer> make_regression_scorer(const Head& head);

}  // namespace tutti
