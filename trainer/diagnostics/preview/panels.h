#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/samples/field.h"

// What of a sample is worth drawing, and how.
namespace tutti::preview {

// The shape of a field's samples.
struct Layout {
  Shape shape;
  // For each axis, the names of its places if those are steps or variables.
  std::vector<std::vector<std::string>> names;
  bool may_be_photo = false;
};

// `sample` is the shape in which it is delivered.
Layout layout_of(const io::Field& field, const Shape& sample);

struct Panel {
  enum class Kind : std::uint8_t { numbers, lines, plane, colours };

  Kind kind = Kind::numbers;
  std::string caption;
  std::size_t channel = 0;  // panels of one channel share a scale
  std::int64_t height = 1;  // of lines, their number
  std::int64_t width = 1;
  std::vector<float> values;       // of colours, three planes
  std::vector<double> numbers;     // in their place, with all digits
  std::vector<std::string> names;  // of lines or numbers, if they have any
};

struct Drawing {
  std::vector<Panel> panels;
  std::int64_t left_out = 0;  // channels
};

// A point in a volume, through which all fields of that size are sliced.
struct Focus {
  Shape volume;
  Shape point;
};

// One of the non-zero values of a volume of labels, if it is that and has any.
std::optional<Focus> find_focus(const Layout& layout, std::span<const double> labels);

// Whether it is drawn as a list of numbers.
bool is_listed(const Shape& sample);

// Large planes and long lines are thinned out.
Drawing draw(const Layout& layout, std::span<const double> values, const std::optional<Focus>& focus);

}  // namespace tutti::preview
