#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/weights/safetensors.h"
#include "io/weights/weight_rules.h"
#include "runtime/graph/parameter_store.h"

namespace tutti {

// Its own name and its aliases.
std::vector<std::string> names_of(const StateTensor& tensor, const ParameterStore& state);

// Which tensor of a weights file goes where in a model, and what is left over on either side.
struct WeightMatch {
  struct Source {
    std::string name;  // in the file
    Shape axes;        // empty unless it is transposed
  };

  std::map<std::string, std::vector<Source>> sources;  // by the model's tensor; a tied one may have several
  std::vector<std::string> left_out, fresh;            // what the rules skip, in the file and in the model
  std::vector<std::string> missing, misshapen, extra;  // for messages

  // Rejects a rule that matches nothing, and two tensors under one name.
  WeightMatch(const ParameterStore& state, const io::SafetensorsReader& file, const WeightRules& rules);

  // Lists all that was neither matched nor skipped, after `advice`.
  void require_whole(const std::string& path, std::string_view advice) const;

  // What was loaded and skipped.
  [[nodiscard]] std::string describe(const std::string& path) const;
};

}  // namespace tutti
