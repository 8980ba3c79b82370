#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/samples/field_spec.h"

// What a run file says about the list of samples, besides its fields.
namespace tutti::io {

// A dataset with one value a row, that is read to choose samples and never reaches the model.
struct ColumnSpec {
  std::string key;                 // "data.train.where.time", for messages
  std::string name;                // of the dataset, or of a field
  std::optional<FieldSpec> field;  // that has this name, or reads this dataset
};

// As written: each file's type and calendar say what they mean.
struct Condition {
  ColumnSpec column;
  std::vector<std::string> values;
  std::optional<std::string> from;
  std::optional<std::string> below;
};

struct ForegroundSpec {
  FieldSpec field;
  std::vector<std::string> files;
  double share = 0;
};

struct PatchSpec {
  Shape size;
  std::int64_t per_sample = 1;
  std::optional<ForegroundSpec> foreground;
};

struct SampleRules {
  std::string key = "data";         // of the split, for messages
  std::vector<std::int64_t> steps;  // that any field takes, ascending; none for just 0
  std::vector<Condition> where;
  std::optional<ColumnSpec> by;  // its groups stay on one side of a validation fraction
  std::optional<ColumnSpec> weights;
  bool balances = false;  // `weights` holds classes
  std::optional<PatchSpec> patches;

  // The same samples, without what only the draws of training need.
  [[nodiscard]] SampleRules for_scores() const {
    SampleRules rules = *this;
    rules.weights.reset();
    if (rules.patches) rules.patches->foreground.reset();
    return rules;
  }
};

bool has_trajectories(const std::vector<FieldSpec>& specs);

// All the steps that these fields take, ascending.
std::vector<std::int64_t> steps_of(const std::vector<FieldSpec>& specs);

}  // namespace tutti::io
