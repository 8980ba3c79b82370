#pragma once

#include <map>

#include "runtime/graph/parameter_store.h"
#include "trainer/spec/optimizer_spec.h"

namespace tutti {

// How the optimizer treats one tensor.
struct Treatment {
  double rate_scale = 1;
  double weight_decay = 0;
  bool is_exempt = false;          // `no_decay` covers it
  bool is_orthogonalised = false;  // by Muon
};

// By name, for each tensor that is trained. Rejects a pattern that matches none, and groups that overlap.
std::map<std::string, Treatment> assign_treatments(const OptimizerSpec& spec, const ParameterStore& state);

}  // namespace tutti
