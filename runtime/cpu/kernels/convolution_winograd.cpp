#include "runtime/cpu/kernels/winograd_tiling.h"

namespace tutti::cpu {
namespace {

bool suits(const ConvolutionProblem& p) {
  const Shape ones{1, 1};
  return (p.window.kernel == Shape{3, 3} || p.window.kernel == Shape{5, 5}) && p.window.stride == ones &&
         p.window.dilation == ones && p.groups == 1 && p.x[1] % winograd::kLine == 0 && p.y[1] % winograd::kLine == 0;
}

}  // namespace

KernelPointer winograd_convolution(const ConvolutionProblem& problem) {
  if (!suits(problem)) return nullptr;
  return problem.pass == winograd::Pass::weight_gradient ? winograd::filter_gradient(problem)
                                                         : winograd::filtering(problem);
}

bool winograd_pays(const ConvolutionProblem& problem) {
  if (!suits(problem) || vector_level() == VectorLevel::baseline) return false;
  const winograd::Tiling tiling(problem);
  // Transforming the filters takes as long as the products of about this many tiles.
  constexpr std::int64_t kFilterTiles = 24;
  const std::int64_t direct = problem.y[0] * problem.y[2] * problem.y[3] * problem.weight[2] * problem.weight[3];
  return 2 * tiling.points * (tiling.tiles + kFilterTiles * thread_count()) < direct;
}

}  // namespace tutti::cpu
