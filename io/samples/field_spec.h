#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/samples/padding_mark.h"
#include "io/samples/slices.h"
#include "runtime/base/dtype.h"
#include "runtime/base/range.h"

namespace tutti::io {

// What one sample is.
enum class SampleUnit : std::uint8_t { row, file, group };

// An operand is what a captured loss reads besides the inputs. Unlike a target, it has no mark for what is missing.
enum class FieldRole : std::uint8_t { input, target, weight, operand };

// Which of a field's numbers are `auto`. Until they are measured, the mean is 0 and the deviation 1.
struct Measured {
  bool mean = false;
  bool deviation = false;
  bool fill = false;

  [[nodiscard]] bool any() const { return mean || deviation || fill; }
};

// Where a field's channel_axis comes from.
enum class AxisOrigin : std::uint8_t { given, model, unknown, behind_reshape };

// One of the stored arrays that make up a field.
struct VariableSpec {
  std::string dataset;
  std::string member;
  std::vector<Slice> select;
};

// What a run file says about one tensor of a batch. A field that has several roles is read once for each.
struct FieldSpec {
  std::string name;
  std::string key;      // "data.input", for messages
  std::string section;  // its name in the run file, which for a mask is that of the padded field
  std::string dataset;  // the first, if there are several
  std::string member;
  std::vector<VariableSpec> joined;  // on a first axis
  std::vector<std::string> members;  // on a last axis
  SampleUnit unit = SampleUnit::row;
  std::string groups = "*";
  std::int64_t sample_axis = 0;
  std::vector<std::string> dimensions;  // netCDF's, in the order that the files must have

  std::vector<std::int64_t> steps;
  std::optional<std::int64_t> step_axis;
  bool steps_add_axis = false;
  bool is_constant = false;

  std::vector<Slice> select;
  Shape transpose;
  Shape shape;  // of one sample; empty for what the above give
  std::int64_t pad_to = 0;
  bool truncates = false;

  FieldRole role = FieldRole::input;
  bool is_scored = false;    // a target of Tutti's own losses, which leave out what is missing
  bool is_sequence = false;  // an input whose layers take its last axis for features
  std::vector<double> fill;  // none, one, or one for each channel; in a target, any lets missing values through
  std::int64_t channel_axis = 0;
  AxisOrigin channel_axis_origin = AxisOrigin::given;
  bool has_one_channel = false;  // whatever that axis says
  Measured measured;
  std::vector<double> mean{0};
  std::vector<double> deviation{1};
  std::optional<PaddingMark> padding;

  bool holds_classes = false;
  bool one_hot = false;
  std::int64_t first_class = 0;
  std::vector<std::string> class_names;

  [[nodiscard]] bool is_input() const { return role == FieldRole::input; }
  [[nodiscard]] bool enters_model() const { return is_input() || role == FieldRole::operand; }
  [[nodiscard]] bool is_target() const { return role == FieldRole::target; }
  [[nodiscard]] bool is_mask() const { return name != section; }

  // Whether a sample is anything but one stored frame.
  [[nodiscard]] bool is_cut() const {
    return !joined.empty() || !members.empty() || !steps.empty() || step_axis || is_constant || pad_to > 0;
  }

  // Each member of each dataset.
  [[nodiscard]] std::vector<VariableSpec> variables() const {
    std::vector<VariableSpec> all;
    for (const VariableSpec& each : joined.empty() ? std::vector<VariableSpec>{{dataset, member, {}}} : joined) {
      if (members.empty()) all.push_back(each);
      for (const std::string& own : members) all.push_back({each.dataset, own, each.select});
    }
    return all;
  }
};

// What the model takes a field's values for.
struct FieldUse {
  DType dtype = DType::f32;  // i32 for class labels; u8 for plain bytes that the device normalises
  std::int64_t classes = 0;
  bool probabilities = false;
  std::optional<std::int64_t> ignored_class = std::nullopt;  // delivered as math::kNoLabel
  // If set, the labels are ids in this layer's table of `classes` rows.
  std::string ids_of_layer = {};  // NOLINT(readability-redundant-member-init): lets an initialiser leave it out
  // If set, the values are no labels but whole numbers in this range, or the ignored one. They are delivered as they
  // are.
  std::optional<Range> whole_numbers = std::nullopt;
};

}  // namespace tutti::io
