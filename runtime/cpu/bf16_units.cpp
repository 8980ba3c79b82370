#include "runtime/cpu/bf16_units.h"

#include <dnnl.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "runtime/base/error.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/vectorize.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/matmul.h"
#include "runtime/ops/recurrent.h"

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

// What a product costs with rounded factors, in the time of one multiplication in fp32.
struct Costs {
  double multiplication, rounding;  // the second for each value of a factor
  double in_fp32 = 1;               // a multiplication, in the kernel that would run otherwise
};

// Absent if the units cannot take the node. Multiplying costs what the units' peaks suggest; the rest are estimates.
std::optional<Costs> costs_of(const NodeTypes& types) {
  constexpr double kOwnPass = 32;  // oneDNN needs a rounded copy
  constexpr double kWhilePacking = 4;
  constexpr double kWinograd = 0.5;
  constexpr std::int64_t kChannelBlock = 16;
  const bool has_amx = bf16_units() == Bf16Units::amx;
  const Costs of_gemm = has_amx ? Costs{0.25, kOwnPass} : Costs{0.5, kWhilePacking};
  const Node& node = types.node;
  if (node.as<ops::ConvolutionPass>() != nullptr) {
    const ConvolutionProblem p = convolution_problem(types);
    if (p.is_pointwise()) return of_gemm;
    if (p.groups > 1 || p.x[1] % kChannelBlock != 0 || p.y[1] % kChannelBlock != 0) return std::nullopt;
    return Costs{of_gemm.multiplication, kOwnPass, winograd_pays(p) ? kWinograd : 1};
  }
  if (node.as<ops::Recurrence>() != nullptr || node.as<ops::RecurrenceGradient>() != nullptr) {
    return has_amx ? std::nullopt : std::optional(Costs{of_gemm.multiplication, 0});  // packed once for all steps
  }
  const bool is_product = node.as<ops::MatMul>() != nullptr || node.as<ops::Linear>() != nullptr ||
                          node.as<ops::LinearInputGradient>() != nullptr ||
                          node.as<ops::LinearWeightGradient>() != nullptr;
  return is_product ? std::optional(of_gemm) : std::nullopt;
}

}  // namespace

std::string_view to_string(Bf16Units units) {
  constexpr std::array kNames{"none", "avx512", "amx"};
  return kNames.at(static_cast<std::size_t>(units));
}

Bf16Units bf16_units() { return vector_level() == VectorLevel::avx512 ? current_units() : Bf16Units::none; }

void set_bf16_units(Bf16Units units) { current_units() = units; }

bool bf16_pays(const NodeTypes& types) {
  constexpr double kCallCost = 5e5;
  constexpr double kLeastTerms = 32;  // of a sum. With fewer, writing the results takes most of the time.
  if (bf16_units() == Bf16Units::none || types.dtype() != DType::f32) return false;
  const double multiplications = types.node.op->flops(types.graph, types.node) / 2;
  const std::optional<Costs> costs = multiplications > kCallCost ? costs_of(types) : std::nullopt;
  if (!costs || multiplications < kLeastTerms * static_cast<double>(types.output(0).count())) return false;
  const auto factors = costs->rounding > 0 ? static_cast<double>(types.input(0).count() + types.input(1).count()) : 0;
  return costs->multiplication * multiplications + costs->rounding * factors + kCallCost <
         costs->in_fp32 * multiplications;
}

}  // namespace tutti::cpu
