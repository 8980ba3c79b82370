#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "runtime/ops/rearrange.h"
#include "runtime/ops/upsample.h"
#include "tests/support/devices.h"
#include "tests/support/op_case.h"

namespace tutti::test {
namespace {

using Ids = std::vector<TensorId>;
using Inputs = std::vector<Values>;

Shape random_shape(Random& random, std::int64_t least_axes, std::int64_t most_axes) {
  Shape shape{random.pick({1, 3}), random.pick({1, 3, 8, 17, 32})};
  for (std::int64_t axes = random.between(least_axes, most_axes); axes > 1; --axes)
    shape.push_back(random.pick({1, 2, 5, 8}));
  return shape;
}

Layout random_layout(Random& random, const Shape& shape) {
  return shape.size() > 2 && random.coin() ? Layout::channels_last : Layout::row_major;
}

OpCase concat_case(Random& random) {
  Shape shape = random.between(0, 5) == 0 ? Shape{1, 17, 33, 31} : random_shape(random, 1, 4);
  const std::int64_t rank = std::ssize(shape) - 1;
  const std::int64_t axis = random.coin() ? 0 : random.between(-rank, rank - 1);
  const std::int64_t along = 1 + (axis + rank) % rank;
  const std::int64_t rows = element_count({shape.begin(), shape.begin() + along});
  OpCase op;
  op.description = fmt::format("concat along {} of", axis);
  for (std::int64_t parts = random.between(2, 4); parts > 0; --parts) {
    shape[along] = random.pick({1, 3, 8, 8, 16});
    op.add_operand(random, shape, random_layout(random, shape));
    op.description += " " + to_string(shape);
  }
  op.build = [=](Rig& rig, const Ids& ids) { return ops::concat(rig.graph(), ids, axis); };
  op.reference = [=](const Inputs& inputs) {
    Values y;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (const Values& part : inputs) {
        const std::int64_t width = std::ssize(part) / rows;
        y.insert(y.end(), part.begin() + row * width, part.begin() + (row + 1) * width);
      }
    }
    return y;
  };
  return op;
}

OpCase transpose_case(Random& random) {
  // The fixed shape has several bands of rows on the CPU.
  const Shape shape = random.between(0, 7) == 0 ? Shape{1, 3, 70, 91} : random_shape(random, 1, 4);
  Shape axes(shape.size() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  for (std::int64_t i = std::ssize(axes) - 1; i > 0; --i) std::swap(axes[i], axes[random.between(0, i)]);
  OpCase op;
  op.description = fmt::format("transpose {} by {}", to_string(shape), to_string(axes));
  op.add_operand(random, shape, random_layout(random, shape));
  op.build = [=](Rig& rig, const Ids& ids) { return ops::transpose(rig.graph(), ids[0], axes); };
  op.reference = [=](const Inputs& inputs) {
    Shape strides;
    for (const std::int64_t axis : axes) strides.push_back(element_count(axes_from(shape, axis + 2)));
    const std::int64_t length = element_count(axes_from(shape, 1));
    Values y;
    for (std::int64_t index = 0; index < std::ssize(inputs[0]); ++index) {
      std::int64_t source = index / length * length;
      for (std::int64_t i = std::ssize(axes) - 1, rest = index; i >= 0; rest /= shape[axes[i--] + 1]) {
        source += rest % shape[axes[i] + 1] * strides[i];
      }
      y.push_back(inputs[0][source]);
    }
    return y;
  };
  return op;
}

OpCase reshape_samples_case(Random& random) {
  const Shape shape = random_shape(random, 3, 4);
  const auto sample = random.pick<Shape>({{shape[1], -1}, {-1}, {-1, shape[1]}, {shape[1], -1, shape[2]}});
  OpCase op;
  op.description = fmt::format("reshape {} to {}", to_string(shape), to_string(sample));
  op.add_operand(random, shape, random_layout(random, shape));
  op.build = [=](Rig& rig, const Ids& ids) { return ops::reshape_samples(rig.graph(), ids[0], sample); };
  op.reference = [](const Inputs& inputs) { return inputs[0]; };
  return op;
}

// Along the middle axis of [outer, length, inner].
Values stretched(const Values& x, std::int64_t length, std::int64_t inner, std::int64_t scale, bool linear) {
  Values y;
  for (std::int64_t start = 0; start < std::ssize(x); start += length * inner) {
    for (std::int64_t to = 0; to < length * scale; ++to) {
      const std::int64_t nearest = to / scale;
      const double place = linear ? std::max((double(to) + 0.5) / double(scale) - 0.5, 0.0) : double(nearest);
      const auto low = static_cast<std::int64_t>(place);
      const std::int64_t high = std::min(low + 1, length - 1);
      const double share = place - double(low);
      for (std::int64_t i = 0; i < inner; ++i) {
        y.push_back((1 - share) * x[start + low * inner + i] + share * x[start + high * inner + i]);
      }
    }
  }
  return y;
}

OpCase upsample_case(Random& random) {
  const Shape shape = random_shape(random, 2, 4);
  const bool linear = random.coin();
  Shape scale(shape.size() - 2);
  for (std::int64_t& factor : scale) factor = random.between(1, scale.size() == 3 ? 3 : 5);
  OpCase op;
  op.description = fmt::format("upsample {} by {}, linear {}", to_string(shape), to_string(scale), linear);
  op.add_operand(random, shape, random_layout(random, shape));
  op.build = [=](Rig& rig, const Ids& ids) {
    return ops::upsample(rig.graph(), ids[0], scale, linear ? ops::Interpolation::linear : ops::Interpolation::nearest);
  };
  op.reference = [=](const Inputs& inputs) {
    Values y = inputs[0];
    for (std::size_t axis = 2; axis < shape.size(); ++axis) {
      y = stretched(y, shape[axis], element_count(axes_from(shape, axis + 1)), scale[axis - 2], linear);
    }
    return y;
  };
  return op;
}

void check_in_all_dtypes(OpCase (*make)(Random&), int seeds) {
  for_each_seed(seeds, [&](Device& device, Random& random) { check_op(device, make(random), random); });
  for_each_seed(seeds / 2, [&](Device& device, Random& random) { check_op_in_16_bits(device, make(random), random); });
}

TEST_SUITE_BEGIN("rearrange");

TEST_CASE("concat joins parts of any layout along any axis") { check_in_all_dtypes(concat_case, 48); }

TEST_CASE("transpose takes any order of axes") { check_in_all_dtypes(transpose_case, 72); }

TEST_CASE("reshape keeps the row-major order") { check_in_all_dtypes(reshape_samples_case, 24); }

TEST_CASE("upsample repeats or interpolates") { check_in_all_dtypes(upsample_case, 36); }

TEST_CASE("images become sequences, and sequences images, without moving") {
  Graph graph;
  const TensorType image{{2, 6, 4, 5}, DType::f32, Layout::channels_last};
  const TensorType sequence{{2, 20, 6}};
  const TensorId x = graph.add_tensor(image);
  const TensorId patches = ops::transpose(graph, ops::reshape_samples(graph, x, {6, -1}), {1, 0});
  CHECK(graph.type(patches) == sequence);
  CHECK(graph.type(ops::reshape_samples(graph, ops::transpose(graph, x, {1, 2, 0}), {-1, 6})) == sequence);
  CHECK(graph.type(ops::reshape_samples(graph, ops::transpose(graph, patches, {-1, 0}), {6, 4, 5})) == image);
  CHECK(std::ranges::all_of(graph.nodes(), [](const Node& node) { return node.op->is_view(); }));
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
