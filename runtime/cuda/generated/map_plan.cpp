#include "runtime/cuda/generated/map_plan.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "runtime/base/range.h"

namespace tutti::cuda {
namespace {

constexpr std::int64_t kThreads = 256;
constexpr std::int64_t kWarp = 32;
constexpr std::int64_t kLargestTile = 32;

// The values in a load of 16 bytes, but no more than a thread has registers for.
std::int64_t widest_pack(DType dtype) {
  return std::min<std::int64_t>(16 / static_cast<std::int64_t>(size_of(dtype)), 8);
}

}  // namespace

MapProblem problem_of(const NodeTypes& types) {
  MapProblem problem{*types.node.as<ops::Map>(), {}, types.output(0).dtype, types.node.accumulates[0]};
  for (std::size_t i = problem.map.first_input(); i < types.node.inputs.size(); ++i) {
    problem.inputs.push_back(types.input(i).dtype);
  }
  return problem;
}

MapPlan::MapPlan(const MapProblem& problem, std::int64_t wanted_blocks) : reduces(problem.map.reduces()) {
  if (!problem.map.shape.empty()) choose_tile(problem);
  number_tiles(problem.map);
  // A long expression has work enough to hide its loads behind, and its copies are slow to compile.
  constexpr std::size_t kLongExpression = 24;
  const std::int64_t most = problem.map.expression.size() > kLongExpression ? 2 : 4;
  if (reduces) {
    batch = std::min(most, terms);
    share_terms(wanted_blocks);
    return;
  }
  if (outputs > wanted_blocks * kThreads) batch = std::clamp<std::int64_t>(8 / (wide * tall), 1, most);
  blocks = ceil_div(outputs, batch * kThreads);
}

void MapPlan::choose_tile(const MapProblem& problem) {
  const ops::Map& map = problem.map;
  wide_axis = tall_axis = map.shape.size() - 1;
  lanes_adjoin = map.output.strides[wide_axis] == 0;
  std::int64_t widest = map.output.strides[wide_axis] == 1 && !reduces ? widest_pack(problem.output) : 1;
  std::int64_t tallest = 1;
  std::int64_t largest = element_count(map.shape) / 8;  // smaller inputs come from the cache
  for (std::size_t i = 0; i < map.inputs.size(); ++i) {
    const Shape& strides = map.inputs[i].strides;
    const std::int64_t places = ops::place_count(map.shape, map.inputs[i]);
    const auto neighbours = std::ranges::find(strides, 1);
    if (strides[wide_axis] == 1) {
      widest = std::max(widest, widest_pack(problem.inputs[i]));
    } else if (!reduces && strides[wide_axis] != 0 && neighbours != strides.end() && places > largest) {
      largest = places;
      tall_axis = neighbours - strides.begin();
      tallest = widest_pack(problem.inputs[i]);
    }
  }
  wide = std::gcd(widest, map.shape[wide_axis]);
  tall = std::gcd(std::min(tallest, kLargestTile / wide), map.shape[tall_axis]);
}

void MapPlan::number_tiles(const ops::Map& map) {
  Shape steps(map.shape.size(), 1);
  const auto add = [&](std::size_t axis, std::int64_t length) {
    const bool is_kept = map.output.strides[axis] != 0;
    if (length > 1) (is_kept ? output_digits : term_digits).push_back({axis, length, steps[axis]});
    (is_kept ? outputs : terms) *= length;
    steps[axis] *= length;
  };
  if (!steps.empty()) steps[wide_axis] = wide;
  if (tall_axis != wide_axis) {
    // A few lanes go down first, so that a warp uses all that it fetches of the transposed input.
    steps[tall_axis] = tall;
    add(tall_axis, std::gcd<std::int64_t>(4, map.shape[tall_axis] / tall));
  }
  for (std::size_t axis = steps.size(); axis-- > 0;) add(axis, map.shape[axis] / steps[axis]);
}

// Either way, a warp reads neighbours in memory.
void MapPlan::share_terms(std::int64_t wanted_blocks) {
  const std::int64_t side_by_side = lanes_adjoin ? 1 : std::min(outputs, std::max<std::int64_t>(kWarp / wide, 8));
  const std::int64_t least = lanes_adjoin ? kWarp : 1;
  const auto most = kThreads / static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(side_by_side)));
  while (lanes < most && lanes * batch < terms && (lanes < least || outputs * lanes < wanted_blocks * kThreads)) {
    lanes *= 2;
  }
  batch = std::min(batch, ceil_div(terms, lanes));
  const std::int64_t groups = ceil_div(outputs, kThreads / lanes);
  constexpr std::int64_t kLeastBatches = 2;  // for each thread of a part
  parts = std::max<std::int64_t>(std::min(wanted_blocks / groups, terms / (kLeastBatches * batch * lanes)), 1);
  blocks = groups * parts;
}

}  // namespace tutti::cuda
