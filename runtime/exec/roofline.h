#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

// What a step should take on a GPU that is not at hand, from its ops' FLOPs, bytes and launches.
namespace tutti {

struct OpEstimate {
  std::string_view op;
  std::int64_t launches = 0;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;
};

// As in "h100".
std::vector<std::string> known_gpus();

// By op, the longest first. Collectives are left out. Rejects a precision that the GPU lacks.
std::vector<OpEstimate> estimate_step(const Graph& graph, std::string_view gpu, DType precision, bool tf32);

double total_seconds(const std::vector<OpEstimate>& ops);

// How many times as fast an fp32 step should be with TF32, on a GPU such as "NVIDIA H100 80GB HBM3". An unknown one is
// taken for an A100.
double estimate_tf32_gain(const Graph& graph, std::string gpu_name);

}  // namespace tutti
