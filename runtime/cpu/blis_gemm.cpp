#include "runtime/cpu/blis_gemm.h"

#include <blis.h>
#include <omp.h>

#include <cstdlib>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/rehearsal.h"

namespace tutti::cpu {
namespace {

// BLIS goes by model numbers, so on a CPU newer than it knows, or in a virtual machine, it picks a slow kernel.
std::optional<arch_t> kernel_for_features() {
  [[maybe_unused]] const VectorLevel level = supported_vector_level();
#ifdef BLIS_CONFIG_SKX
  if (level == VectorLevel::avx512) return BLIS_ARCH_SKX;
#endif
#ifdef BLIS_CONFIG_ZEN3
  if (level >= VectorLevel::avx2 && __builtin_cpu_is("amd")) return BLIS_ARCH_ZEN3;
#endif
#ifdef BLIS_CONFIG_HASWELL
  if (level >= VectorLevel::avx2) return BLIS_ARCH_HASWELL;
#endif
  return std::nullopt;
}

// BLIS aborts if it is asked for a kernel that it was built without, and the numbers differ between its versions.
std::vector<arch_t> kernels_on_request() {
  std::vector<arch_t> kernels;
#ifdef BLIS_FAMILY_X86_64
  kernels = {BLIS_ARCH_SKX,  BLIS_ARCH_HASWELL, BLIS_ARCH_SANDYBRIDGE, BLIS_ARCH_PENRYN,
             BLIS_ARCH_ZEN3, BLIS_ARCH_ZEN2,    BLIS_ARCH_ZEN};
#endif
  return kernels;
}

// The variable is BLIS's only switch. Version 0.9 takes just numbers, and would read any name as 0, which is AVX-512.
void choose_kernel() {
  const char* variable = std::getenv("BLIS_ARCH_TYPE");
  const std::string requested = variable == nullptr ? "" : variable;
  std::optional<arch_t> kernel = kernel_for_features();
  for (const arch_t candidate : kernels_on_request()) {
    if (requested == std::to_string(candidate) || requested == bli_arch_string(candidate)) kernel = candidate;
  }
  const auto set_variable = [](const char* text) {
    text != nullptr ? setenv("BLIS_ARCH_TYPE", text, 1) : unsetenv("BLIS_ARCH_TYPE");
  };
  set_variable(kernel ? std::to_string(*kernel).c_str() : nullptr);
  bli_init();
  bli_arch_query_id();  // reads the variable, once for the process
  set_variable(variable != nullptr ? requested.c_str() : nullptr);
}

// BLIS 0.9 takes no const pointers.
template <class T, class Routine>
void call(Routine routine, const Product<T>& p) {
  T alpha = 1;
  T beta = p.accumulate ? 1 : 0;
  // BLIS's threads spin at its barriers, which costs whole time slices when they share a core. Small products avoid
  // them.
  constexpr std::int64_t kLeastThreadedWork = std::int64_t{1} << 21;
  rntm_t settings;
  bli_rntm_init_from_global(&settings);
  const bool is_threaded = p.m * p.n * p.k >= kLeastThreadedWork;
  bli_rntm_set_num_threads(is_threaded ? omp_get_max_threads() : 1, &settings);
  const auto multiply = [&] {
    routine(BLIS_NO_TRANSPOSE, BLIS_NO_TRANSPOSE, p.m, p.n, p.k, &alpha, const_cast<T*>(p.a.data), p.a.row_stride,
            p.a.column_stride, const_cast<T*>(p.b.data), p.b.row_stride, p.b.column_stride, &beta, p.c, p.c_row_stride,
            1, nullptr, &settings);
  };
  is_threaded ? Rehearsal::run_library(multiply) : multiply();
  apply_bias_and_relu(p.c, p.m, p.n, p.c_row_stride, p.bias, p.relu);
}

}  // namespace

void start_blis() {
  static std::once_flag once;
  std::call_once(once, choose_kernel);
}

std::string blis_kernel() { return bli_arch_string(bli_arch_query_id()); }
std::string blis_version() { return bli_info_get_version_str(); }

void blis_gemm(const Product<float>& product) { call(bli_sgemm_ex, product); }
void blis_gemm(const Product<double>& product) { call(bli_dgemm_ex, product); }

}  // namespace tutti::cpu
