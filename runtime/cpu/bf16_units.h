#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/cpu/packed_gemm.h"
#include "runtime/device/kernel_table.h"

// The instructions that multiply bf16 and add in fp32, and when to use them.
namespace tutti::cpu {

enum class Bf16Units : std::uint8_t { none, avx512, amx };

std::string_view to_string(Bf16Units units);

// As oneDNN finds them, unless TUTTI_BF16_UNITS or set_bf16_units says otherwise. On any CPU with AVX-512, the
// kernels imitate units that are not there.
Bf16Units bf16_units();
void set_bf16_units(Bf16Units units);

// Whether the node is a product in fp32 that is done sooner by rounding its two factors first. By estimate, so that a
// resumed run chooses the same.
bool bf16_pays(const NodeTypes& types);

// The units that the node's kernel uses.
inline Bf16Units units_for(const NodeTypes& types) {
  return types.node.may_round_factors && bf16_pays(types) ? bf16_units() : Bf16Units::none;
}

// For Tutti's own kernels, which have no use for AMX.
inline Factors factors_for(const NodeTypes& types) {
  return units_for(types) == Bf16Units::avx512 ? Factors::bf16 : Factors::exact;
}

}  // namespace tutti::cpu
