#include "runtime/cpu/gemm.h"

#include <algorithm>

#include "runtime/cpu/blis_gemm.h"
#include "runtime/cpu/skinny_gemm.h"

namespace tutti::cpu {

std::size_t gemm_workspace_bytes() { return skinny_gemm_workspace_bytes(); }

void gemm(const Product<float>& product, std::byte* workspace) {
  constexpr std::int64_t kLongestSkinnySide = 512;
  if (std::min({product.m, product.n, product.k}) <= kLongestSkinnySide) {
    skinny_gemm(product, workspace);
  } else {
    blis_gemm(product);
  }
}

void gemm(const Product<double>& product, std::byte* /*workspace*/) { blis_gemm(product); }

}  // namespace tutti::cpu
