#include "runtime/cpu/gemm.h"

#include <algorithm>

#include "runtime/cpu/blis_gemm.h"
#include "runtime/cpu/skinny_gemm.h"
#include "runtime/cpu/vectorize.h"

namespace tutti::cpu {
namespace {

// BLIS's AVX-512 kernel is the slower one.
bool needs_blis(const Product<float>& p) {
  constexpr std::int64_t kLongestSkinnySide = 512;
  return std::min({p.m, p.n, p.k}) > kLongestSkinnySide && vector_level() != VectorLevel::avx512;
}

}  // namespace

std::size_t gemm_workspace_bytes() { return skinny_gemm_workspace_bytes(); }

void gemm(const Product<float>& product, std::byte* workspace) {
  if (needs_blis(product)) {
    blis_gemm(product);
  } else {
    skinny_gemm(product, workspace);
  }
}

void gemm(const Product<double>& product, std::byte* /*workspace*/) { blis_gemm(product); }

}  // namespace tutti::cpu
