#pragma once

#include <cstdint>

#include "runtime/graph/tensor.h"

namespace tutti::ops {

// All that changes from step to step besides the batch. Kernels read it from device memory, so one program serves
// every step, short batches included.
struct StepControl {
  std::int64_t samples = 0;       // the rows of the batch that are real; the rest is finite padding
  std::int64_t first_sample = 0;  // how many samples all ranks have drawn before this share's first
  double learning_rate = 0;
  double optimizer_step = 1;
  double replica_weight = 1;          // this replica's part in a mean over replicas
  std::int64_t period_step = 0;       // this step's place in its period, from 0
  std::int64_t measures = 0;          // 1 if this step's norms will be reported
  double momentum = -1;               // unless negative, it replaces the optimizer's momentum or first beta
  double period_optimizer_steps = 1;  // how many this period has

  static TensorType type() { return {{sizeof(StepControl)}, DType::u8}; }
};

// Sums over the real targets, so that totals add up across steps and ranks and are divided only once.
struct LossTotals {
  double loss = 0;
  double weight = 0;  // the mean's denominator: the targets, or the sum of their class weights
  double correct = 0;
  double targets = 0;

  static TensorType type() { return {{sizeof(LossTotals) / sizeof(double)}, DType::f64}; }

  LossTotals& operator+=(const LossTotals& other) {
    loss += other.loss;
    weight += other.weight;
    correct += other.correct;
    targets += other.targets;
    return *this;
  }
};

}  // namespace tutti::ops
