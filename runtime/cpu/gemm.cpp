#include "runtime/cpu/gemm.h"

#include <algorithm>

#include "runtime/cpu/blis_gemm.h"
#include "runtime/cpu/skinny_gemm.h"
#include "runtime/cpu/threads.h"
#include "runtime/cpu/vectorize.h"

namespace tutti::cpu {
namespace {

bool needs_blis(const Product<float>& p) {
  constexpr std::int64_t kLongestSkinnySide = 512;
  if (std::min({p.m, p.n, p.k}) <= kLongestSkinnySide) return false;
  // BLIS's AVX-512 kernel is the slower one. But its threads share what they pack, which pays once each has little of
  // c.
  constexpr std::int64_t kLeastShare = 256;
  return vector_level() != VectorLevel::avx512 || std::max(p.m, p.n) < kLeastShare * thread_count();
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
