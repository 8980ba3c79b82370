#pragma once

#include "io/formats/yaml/setting.h"
#include "io/samples/field_spec.h"

namespace tutti {

// Negative axes count from the last.
inline constexpr std::int64_t kLowestAxis = -32;

// Stands for a line of the run file, as the place of a channel_axis that it does not give.
inline constexpr const char* kImpliedByModel = "the model's layers";

// The entries of data.fields, or else data.input and data.target. The key of each is its name.
std::vector<Setting> field_sections(const Setting& data);

// Those names, and then the masks of the fields that are padded.
std::vector<std::string> field_names(const Setting& data);

// The keys that read_layout() knows.
std::vector<std::string> layout_keys();

// Where a field's values are stored, and how they are arranged.
io::FieldSpec read_layout(const Setting& data, const Setting& field);

// The field that marks the real part of a padded one.
io::FieldSpec mask_of(const Setting& data, const Setting& field);

}  // namespace tutti
