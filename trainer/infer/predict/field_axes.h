#pragma once

#include "io/samples/source.h"
#include "trainer/infer/predict/labels.h"

// Where the axes and the values of a field's samples come from.
namespace tutti::predict {

struct FieldAxis {
  enum class Kind : std::uint8_t { stored, steps, channels, other };

  Kind kind = Kind::other;
  std::string name;                 // a stored one's, if it has any
  Shape picks;                      // for each place, the stored index or the step
  std::vector<std::string> labels;  // of channels

  [[nodiscard]] std::int64_t length() const { return std::ssize(picks); }
};

Shape lengths_of(const std::vector<FieldAxis>& axes);

struct FieldAxes {
  std::vector<FieldAxis> axes;
  const io::Part* part = nullptr;  // whose coordinates go with them
};

// Of the whole sample in this row.
FieldAxes axes_of(const io::Source& source, const io::FieldSpec& spec, std::int64_t row);

struct ValueOrigin {
  std::uint32_t offset;  // in a stored frame
  std::uint16_t variable;
  std::uint16_t step;  // its place among the field's
};

// For each value of a sample, before any padding.
std::vector<ValueOrigin> origins_of(const io::Source& source, const io::FieldSpec& spec);

// Equal for the fields that read the same dataset and member.
std::string variable_name(const io::VariableSpec& variable);

// The field's steps, or just 0.
Shape steps_taken(const io::FieldSpec& spec);

Shape picks_of(const io::AxisPick& pick);

}  // namespace tutti::predict
