#pragma once

#include "trainer/model/freezing.h"
#include "trainer/model/layer.h"

namespace tutti {

// What a run file says about its model.
struct ModelSpec {
  struct Output {
    std::string layer;
    std::string named_at;  // "run.yaml:20: losses.1.output"
  };

  std::vector<Layer> layers;
  std::vector<std::string> field_names;  // all of the run file's
  std::string first_input;               // the field that the first layer takes without `from`; empty if none is clear
  std::vector<Output> outputs;
  Freezing freezing;
};

}  // namespace tutti
