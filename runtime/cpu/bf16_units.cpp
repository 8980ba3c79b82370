#include "runtime/cpu/bf16_units.h"

#include <dnnl.h>

#include <array>
#include <cstdlib>

#include "runtime/base/error.h"
#include "runtime/cpu/vectorize.h"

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
  return has(dnnl_cpu_isa_avx512_core_bf16) ? Bf16Units::avx512 : Bf16Units::none;
}

Bf16Units& current_units() {
  static Bf16Units units = find_units();
  return units;
}

}  // namespace

std::string_view to_string(Bf16Units units) {
  constexpr std::array kNames{"none", "avx512", "amx"};
  return kNames.at(static_cast<std::size_t>(units));
}

Bf16Units bf16_units() { return vector_level() == VectorLevel::avx512 ? current_units() : Bf16Units::none; }

void set_bf16_units(Bf16Units units) { current_units() = units; }

bool bf16_pays(const NodeTypes& product, double fp32_speedup) {
  // In the time of a multiplication in fp32. AMX's peak is six times fp32's, and it adds 32 terms at once.
  constexpr double kAmxCost = 0.25;
  constexpr double kAvx512Cost = 0.5;
  constexpr double kRoundingCost = 32;
  constexpr double kCallCost = 1e6;
  constexpr double kLeastTerms = 32;
  const double multiplications = product.node.op->flops(product.graph, product.node) / 2;
  if (bf16_units() == Bf16Units::none || product.dtype() != DType::f32 || multiplications < kCallCost) return false;
  const auto factors = static_cast<double>(product.input(0).count() + product.input(1).count());
  const double cost = (bf16_units() == Bf16Units::amx ? kAmxCost : kAvx512Cost) * multiplications;
  return multiplications >= kLeastTerms * static_cast<double>(product.output(0).count()) &&
         cost + kRoundingCost * factors + kCallCost < multiplications / fp32_speedup;
}

bool rounds_factors(const NodeTypes& product, double fp32_speedup) {
  return product.node.may_round_factors && bf16_pays(product, fp32_speedup);
}

}  // namespace tutti::cpu
