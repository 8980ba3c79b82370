#pragma once

#include <map>

#include "io/formats/yaml/setting.h"
#include "io/loader/load_settings.h"
#include "io/samples/field_spec.h"
#include "io/samples/survey.h"

namespace tutti {

// Where a split's samples come from.
struct DataFiles {
  io::FileEntries entries;  // for each field
  double fraction = 0;      // of the training samples, instead of files
  io::SampleRules rules;    // none under a fraction
};

// What training wrote into run.yaml, so that a trained model needs none of its files.
struct EarlierData {
  std::map<std::string, Shape> sample_shapes;  // by field, after any crop; empty for a single number
  std::int64_t split_rows = 0;                 // that a validation fraction was drawn from; 0 if that is not known
  std::map<std::string, std::string> imports;  // by dataset, a summary of the names that `tutti import` numbered
};

struct DataSpec {
  std::vector<io::FieldSpec> fields;       // one for each use: the inputs, then the targets, then the sample weights
  std::vector<std::string> unused_fields;  // that the run file has, and nothing reads
  DataFiles train;
  std::optional<DataFiles> validation;
  std::vector<std::pair<std::string, DataFiles>> extra_validation;  // by name; only beside `validation`
  std::uint64_t split_seed = 0;                                     // chooses the samples of a validation fraction
  std::int64_t batch_size = 1;
  bool batch_is_per_rank = false;
  bool batch_is_override = false;  // it was given by --set
  bool shuffle = true;
  std::size_t prefetch = 1;
  io::LoadSettings loading;
  EarlierData earlier;

  [[nodiscard]] bool has_validation_files() const { return validation && validation->fraction == 0; }
  [[nodiscard]] bool has_validation_fraction() const { return validation && validation->fraction > 0; }

  // For files that are named later: all their samples, cut as in validation.
  [[nodiscard]] io::SampleRules rules_for_other_files() const {
    io::SampleRules rules = train.rules.for_scores();
    rules.key = "--data";
    rules.where.clear();
    rules.by.reset();
    return rules;
  }
};

void allow_data_keys(const Setting& data);

// All but the fields, which have been read. `names` are those of all fields, used or not.
DataSpec read_data(const Setting& data, std::vector<io::FieldSpec> fields, const std::vector<std::string>& names,
                   std::uint64_t seed);

}  // namespace tutti
