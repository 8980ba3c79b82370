#include "runtime/cpu/bf16_units.h"

#include <dnnl.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "runtime/base/error.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/sparse_gemm.h"
#include "runtime/cpu/vectorize.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/matmul.h"
#include "runtime/passes/zeros.h"

namespace tutti::cpu {
namespace {

Bf16Units find_units() {
  if (const char* name = std::getenv("TUTTI_BF16_UNITS"); name != nullptr && *name != '\0') {
    for (const Bf16Units units : {Bf16Units::none, Bf16Units::avx512, Bf16Units::amx}) {
      if (to_string(units) == name) return units;
    }
    reject("TUTTI_BF16_UNITS is '{}'; use amx, avx512 or none", name);
  }
  const auto has = [found = dnnl_get_effective_cpu_isa()](dnnl_cpu_isa_t isa) { return (found & isa) == isa; };
  if (has(dnnl_cpu_isa_avx512_core_amx)) return Bf16Units::amx;
#ifdef __x86_64__
  // On Intel's cores these instructions multiply hardly faster than fp32's.
  if (has(dnnl_cpu_isa_avx512_core_bf16) && __builtin_cpu_is("amd")) return Bf16Units::avx512;
#endif
  return Bf16Units::none;
}

Bf16Units& current_units() {
  static Bf16Units units = find_units();
  return units;
}

// What a product's fp32 kernel gains over plain multiplying. Absent if the units cannot take the node.
std::optional<double> fp32_speedup(const NodeTypes& types, double terms) {
  constexpr double kWinogradSpeedup = 2;
  constexpr double kSparseSpeedup = 1.5;
  constexpr std::int64_t kChannelBlock = 16;
  const Node& node = types.node;
  if (node.as<ops::ConvolutionPass>() != nullptr) {
    const ConvolutionProblem p = convolution_problem(types);
    if (p.groups > 1 || p.x[1] % kChannelBlock != 0 || p.y[1] % kChannelBlock != 0) return std::nullopt;
    return winograd_pays(p) ? kWinogradSpeedup : 1;
  }
  if (node.as<ops::MatMul>() != nullptr) return 1;
  if (node.as<ops::Linear>() == nullptr && node.as<ops::LinearInputGradient>() == nullptr &&
      node.as<ops::LinearWeightGradient>() == nullptr) {
    return std::nullopt;
  }
  const std::int64_t columns = types.output(0).shape.back();
  const bool is_sparse =
      sparse_gemm_pays(types.output(0).count() / columns, columns, static_cast<std::int64_t>(terms)) &&
      is_rectified(types.graph, node.inputs[0]);
  return is_sparse ? kSparseSpeedup : 1;
}

}  // namespace

std::string_view to_string(Bf16Units units) {
  constexpr std::array kNames{"none", "avx512", "amx"};
  return kNames.at(static_cast<std::size_t>(units));
}

Bf16Units bf16_units() { return vector_level() == VectorLevel::avx512 ? current_units() : Bf16Units::none; }

void set_bf16_units(Bf16Units units) { current_units() = units; }

bool bf16_pays(const NodeTypes& types) {
  // In the time of a multiplication in fp32. AMX's peak is six times fp32's, and it adds 32 terms at once.
  constexpr double kAmxCost = 0.25;
  constexpr double kAvx512Cost = 0.5;
  constexpr double kRoundingCost = 32;
  constexpr double kCallCost = 1e6;
  constexpr double kLeastTerms = 32;
  if (bf16_units() == Bf16Units::none || types.dtype() != DType::f32) return false;
  const double multiplications = types.node.op->flops(types.graph, types.node) / 2;
  if (multiplications < kCallCost) return false;
  const double terms = multiplications / static_cast<double>(types.output(0).count());
  const std::optional<double> speedup = fp32_speedup(types, terms);
  if (!speedup || terms < kLeastTerms) return false;
  const auto factors = static_cast<double>(types.input(0).count() + types.input(1).count());
  const double cost = (bf16_units() == Bf16Units::amx ? kAmxCost : kAvx512Cost) * multiplications;
  return cost + kRoundingCost * factors + kCallCost < multiplications / *speedup;
}

}  // namespace tutti::cpu
