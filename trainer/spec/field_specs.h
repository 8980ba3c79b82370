#pragma once

#include "trainer/spec/layout_spec.h"
#include "trainer/spec/loss_spec.h"
#include "trainer/spec/model_outline.h"

namespace tutti {

// One for each use of a field: the inputs, then the targets, then the sample weights. Tells the losses their places.
std::vector<io::FieldSpec> read_fields(const Setting& data, const ModelSpec& model, const ModelOutline& outline,
                                       DType precision, std::vector<LossSpec>& losses);

// Without a model: each field once. Only the names `input` and `target` say what a field is for.
std::vector<io::FieldSpec> read_fields(const Setting& data);

}  // namespace tutti
