#pragma once

#include <string>

#include "runtime/cuda/generated/map_plan.h"

namespace tutti::cuda {

// A kernel for compiler.h. Each part of a reduction writes its results after those of the part before it.
std::string map_source(const MapProblem& problem, const MapPlan& plan);

}  // namespace tutti::cuda
