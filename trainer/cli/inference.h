#pragma once

#include "trainer/infer/evaluation.h"
#include "trainer/infer/predict/prediction.h"

// `tutti evaluate` and `tutti predict`. Both are collective.
namespace tutti {

void evaluate(Communicator& communicator, const RunChoice& choice, EvaluationOptions options, bool as_json);

void predict(Communicator& communicator, const RunChoice& choice, PredictionOptions options);

}  // namespace tutti
