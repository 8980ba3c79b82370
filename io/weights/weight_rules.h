#pragma once

#include "io/weights/name_pattern.h"
#include "runtime/base/shape.h"

// What a run file says about starting from another model's weights.
namespace tutti {

// How the tensors of a weights file become the model's. Renaming comes first, and the rest goes by the new names.
struct WeightRules {
  struct Rename {
    NamePattern from;
    std::string to;
  };
  struct Transpose {
    NamePattern tensors;  // those of them that have as many axes
    Shape axes;
  };

  std::vector<Rename> renames;  // the first that matches applies
  std::vector<Transpose> transposes;
  NamePatterns skipped;  // in the file and in the model
};

// Checks the whole `init` section, but leaves its `weights` to the caller.
WeightRules read_weight_rules(const Setting& init);

}  // namespace tutti
