#include "runtime/cpu/kernels/amx_product.h"

#include "runtime/cpu/kernels/onednn_sequence.h"

namespace tutti::cpu {

KernelPointer amx_product(const DenseProduct& p) {
  using namespace onednn;  // NOLINT(google-build-using-namespace)
  // With a last block of fewer than 32 terms, oneDNN 3's AMX kernels can carry a NaN into other rows, or make one.
  constexpr std::int64_t kTermBlock = 32;
  if (dnnl_version()->major >= 3 && p.k % kTermBlock != 0) return nullptr;
  const auto matrices = [](std::int64_t count, std::int64_t rows, std::int64_t columns, auto type, bool transposed) {
    return Desc({count, rows, columns}, type, transposed ? Tag::acb : Tag::abc);
  };
  return Sequence::make([&](Sequence& sequence) {
    const auto desc = describe<dnnl::matmul>(
        std::tuple(attributes(p.accumulate), matrices(p.batch, p.m, p.k, kBFloat16, p.transposed_a),
                   matrices(p.batch, p.k, p.n, kBFloat16, p.transposed_b),
                   p.bias ? matrices(1, 1, p.n, kFloat, false) : Desc(), matrices(p.batch, p.m, p.n, kFloat, false)));
    if (uses(desc, "ref")) return false;
    std::vector<Sequence::Argument> arguments{{DNNL_ARG_SRC, sequence.factor(0, p.batch * p.m * p.k, kBFloat16)},
                                              {DNNL_ARG_WEIGHTS, sequence.factor(1, p.batch * p.k * p.n, kBFloat16)},
                                              {DNNL_ARG_DST, output(0)}};
    if (p.bias) arguments.push_back({DNNL_ARG_BIAS, input(2)});
    sequence.add(desc, arguments);
    if (p.relu) sequence.add_relu(p.batch * p.m * p.n);
    return true;
  });
}

}  // namespace tutti::cpu
