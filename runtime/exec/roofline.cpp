#include "runtime/exec/roofline.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "runtime/base/error.h"
#include "runtime/exec/traffic.h"
#include "runtime/ops/recurrent.h"

namespace tutti {
namespace {

// From NVIDIA's data sheets, without sparsity: TFLOP/s, which are 0 for a format that it lacks, and TB/s.
struct GpuRates {
  std::string_view name;
  double bf16, fp16, tf32, fp32, fp64;
  double memory;

  [[nodiscard]] double in(DType precision, bool allows_tf32) const {
    if (is_half(precision)) return precision == DType::bf16 ? bf16 : fp16;
    if (precision == DType::f64) return fp64;
    return allows_tf32 ? std::max(tf32, fp32) : fp32;
  }
};

// Where there are several models, the SXM one with the most memory.
constexpr std::array kGpus{
    GpuRates{"v100", 0, 125, 0, 15.7, 7.8, 0.9},       GpuRates{"t4", 0, 65, 0, 8.1, 0.25, 0.32},
    GpuRates{"a100", 312, 312, 156, 19.5, 19.5, 2.04}, GpuRates{"l40s", 362, 362, 183, 91.6, 1.4, 0.864},
    GpuRates{"h100", 989, 989, 495, 67, 67, 3.35},     GpuRates{"h200", 989, 989, 495, 67, 67, 4.8}};

// What good kernels reach of those rates, and what each adds to a CUDA graph.
constexpr double kShareOfArithmetic = 0.65;
constexpr double kShareOfMemory = 0.8;
constexpr double kLaunchSeconds = 3e-6;

// A recurrence has a product and a kernel for each step of each direction.
std::int64_t launches_of(const Graph& graph, const Node& node) {
  if (node.as<ops::RecurrenceGradient>() != nullptr) return 2 * graph.shape(node.inputs[0])[1];
  if (node.as<ops::Recurrence>() == nullptr) return 1;
  const ops::RecurrenceSizes size(graph.type(node.outputs[0]), graph.type(node.inputs[ops::Recurrence::kWeight]));
  return 2 * size.steps * size.directions;
}

}  // namespace

std::vector<std::string> known_gpus() {
  std::vector<std::string> names(kGpus.size());
  std::ranges::transform(kGpus, names.begin(), &GpuRates::name);
  return names;
}

std::vector<OpEstimate> estimate_step(const Graph& graph, std::string_view gpu, DType precision, bool tf32) {
  const GpuRates& rates = kGpus.at(std::ranges::find(kGpus, gpu, &GpuRates::name) - kGpus.begin());
  const double flops_a_second = 1e12 * kShareOfArithmetic * rates.in(precision, tf32);
  if (flops_a_second == 0) reject("the {} has no {}; use `precision: fp16` or fp32", gpu, to_string(precision));
  std::map<std::string_view, OpEstimate> by_op;
  for (const Node& node : graph.nodes()) {
    if (node.op->is_view() || node.op->effects().collective) continue;
    const std::int64_t launches = launches_of(graph, node);
    const double flops = node.op->flops(graph, node);
    const double bytes = traffic_bytes(graph, node);
    OpEstimate& sum = by_op[node.op->name()];
    sum = {node.op->name(), sum.launches + launches, sum.flops + flops, sum.bytes + bytes,
           sum.seconds + std::max(flops / flops_a_second, bytes / (1e12 * kShareOfMemory * rates.memory)) +
               static_cast<double>(launches) * kLaunchSeconds};
  }
  std::vector<OpEstimate> ops;
  ops.reserve(by_op.size());
  for (const auto& [name, estimate] : by_op) ops.push_back(estimate);
  std::ranges::stable_sort(ops, std::greater(), &OpEstimate::seconds);
  return ops;
}

double total_seconds(const std::vector<OpEstimate>& ops) {
  double seconds = 0;
  for (const OpEstimate& op : ops) seconds += op.seconds;
  return seconds;
}

double estimate_tf32_gain(const Graph& graph, std::string gpu_name) {
  for (char& c : gpu_name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto* known =
      std::ranges::find_if(kGpus, [&](const GpuRates& gpu) { return gpu_name.find(gpu.name) != std::string::npos; });
  const std::string_view gpu = known == kGpus.end() ? "a100" : known->name;
  return total_seconds(estimate_step(graph, gpu, DType::f32, false)) /
         total_seconds(estimate_step(graph, gpu, DType::f32, true));
}

}  // namespace tutti
