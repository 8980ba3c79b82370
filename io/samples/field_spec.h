#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/samples/padding_mark.h"
#include "io/samples/slices.h"
#include "runtime/base/dtype.h"

namespace tutti::io {

// What one sample is.
enum class SampleUnit : std::uint8_t { row, file, group };

// What a run file says about one tensor of a batch.
struct FieldSpec {
  std::string key;  // "data.input", for messages
  std::string dataset;
  std::string member;
  SampleUnit unit = SampleUnit::row;
  std::string groups = "*";
  std::int64_t sample_axis = 0;
  std::vector<std::string> dimensions;  // netCDF's, in the order that the files must have

  std::vector<Slice> select;
  Shape transpose;
  Shape shape;  // of one sample; empty for what the above give

  bool is_target = false;
  std::vector<double> fill;  // none, one, or one for each channel; in a target, any lets missing values through
  std::int64_t channel_axis = 0;
  std::vector<double> mean{0};
  std::vector<double> deviation{1};
  std::optional<PaddingMark> padding;

  bool holds_classes = false;
  bool one_hot = false;
  std::int64_t first_class = 0;
  std::vector<std::string> class_names;
};

// What the model takes a field's values for.
struct FieldUse {
  DType dtype = DType::f32;  // i32 for class labels; u8 for plain bytes that the device normalises
  std::int64_t classes = 0;
  bool probabilities = false;
  std::optional<std::int64_t> ignored_class = std::nullopt;  // delivered as math::kNoLabel
  // If set, the labels are ids in this layer's table of `classes` rows.
  std::string ids_of_layer = {};  // NOLINT(readability-redundant-member-init): lets an initialiser leave it out
};

}  // namespace tutti::io
