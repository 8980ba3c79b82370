#pragma once

#include "io/samples/field_spec.h"
#include "trainer/spec/loss_spec.h"
#include "trainer/spec/model_outline.h"

namespace tutti {

// Stands for a line of the run file, as the place of a channel_axis that it does not give.
inline constexpr const char* kImpliedByModel = "the model's layers";

// The entries of data.fields, or else data.input and data.target. The key of each is its name.
std::vector<Setting> field_sections(const Setting& data);

// One for each use of a field: the inputs, then the targets, then the sample weights. Tells the losses their places.
std::vector<io::FieldSpec> read_fields(const Setting& data, const ModelSpec& model, const ModelOutline& outline,
                                       DType precision, std::vector<LossSpec>& losses);

// Without a model: each field once. Only the names `input` and `target` say what a field is for.
std::vector<io::FieldSpec> read_fields(const Setting& data);

}  // namespace tutti
