#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "runtime/ops/convolution.h"
#include "tests/runtime/op_cases.h"

namespace tutti::test {
namespace {

using ops::PoolKind;
using ops::Window;
using Ids = std::vector<TensorId>;
using Inputs = std::vector<Values>;

// Through this tap, this output pixel sees this input pixel. All are row-major indices.
struct Link {
  std::int64_t output, tap, input;
};

struct Wiring {
  std::int64_t outputs = 1, taps = 1, inputs = 1;
  std::vector<Link> links{{0, 0, 0}};
};

Wiring wire(const Window& window, const Shape& x) {
  Wiring wiring;
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const std::int64_t size = x[axis + 2];
    const std::int64_t kernel = window.kernel[axis];
    const std::int64_t reach = window.dilation[axis] * (kernel - 1) + 1;
    const std::int64_t outputs = (size + 2 * window.padding[axis] - reach) / window.stride[axis] + 1;
    std::vector<Link> links;
    for (const Link& outer : wiring.links) {
      for (std::int64_t output = 0; output < outputs; ++output) {
        for (std::int64_t tap = 0; tap < kernel; ++tap) {
          const std::int64_t input = output * window.stride[axis] + tap * window.dilation[axis] - window.padding[axis];
          if (input < 0 || input >= size) continue;
          links.push_back({outer.output * outputs + output, outer.tap * kernel + tap, outer.input * size + input});
        }
      }
    }
    wiring = {wiring.outputs * outputs, wiring.taps * kernel, wiring.inputs * size, links};
  }
  return wiring;
}

std::string describe(const Shape& x, const Window& window) {
  return fmt::format("{}, kernel {}, stride {}, padding {}, dilation {}", to_string(x), to_string(window.kernel),
                     to_string(window.stride), to_string(window.padding), to_string(window.dilation));
}

// Appends to `x` a spatial axis that the window fits in, sometimes only thanks to the padding.
void add_axis(Random& random, Shape& x, Window& window, std::int64_t kernel, std::int64_t padding,
              std::int64_t dilation, std::int64_t most_slack) {
  window.kernel.push_back(kernel);
  window.stride.push_back(random.pick({1, 1, 1, 2, 3}));
  window.padding.push_back(padding);
  window.dilation.push_back(dilation);
  x.push_back(std::max<std::int64_t>(1, dilation * (kernel - 1) + 1 - 2 * padding) + random.between(0, most_slack));
}

Window random_convolution_window(Random& random, Shape& x) {
  const std::int64_t axes = random.pick({1, 2, 2, 3});
  Window window;
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const std::int64_t kernel = axes == 3 ? random.between(1, 3) : random.pick({1, 2, 3, 3, 5});
    const std::int64_t padding = random.pick({0, kernel / 2, kernel / 2, kernel - 1, axes == 3 ? kernel : kernel + 1});
    add_axis(random, x, window, kernel, padding, random.pick({1, 1, 2}), 12 / axes);
  }
  return window;
}

OpCase convolution(Random& random, const Shape& x, std::int64_t channels, const Window& window, std::int64_t groups) {
  const bool bias = random.coin();
  const std::int64_t group_in = x[1] / groups;
  OpCase op;
  op.description =
      fmt::format("convolution {}, to {}, groups {}, bias {}", describe(x, window), channels, groups, bias);
  op.add_operand(random, x, Layout::channels_last);
  op.add_operand(random, concatenate({channels, group_in}, window.kernel), Layout::channels_last);
  if (bias) op.add_operand(random, {channels});
  op.build = [=](Rig& rig, const Ids& ids) {
    return ops::convolution(rig.graph(), ids[0], ids[1], bias ? ids[2] : kNoTensor, window, groups);
  };
  op.reference = [=, wiring = wire(window, x)](const Inputs& inputs) {
    Values y;
    for (std::int64_t sample = 0; sample < x[0]; ++sample) {
      for (std::int64_t out = 0; out < channels; ++out) {
        Values plane(wiring.outputs, bias ? inputs[2][out] : 0);
        const std::int64_t group = out / (channels / groups);
        for (std::int64_t in = 0; in < group_in; ++in) {
          const double* image = &inputs[0][(sample * x[1] + group * group_in + in) * wiring.inputs];
          const double* weight = &inputs[1][(out * group_in + in) * wiring.taps];
          for (const Link& link : wiring.links) plane[link.output] += image[link.input] * weight[link.tap];
        }
        y.insert(y.end(), plane.begin(), plane.end());
      }
    }
    return y;
  };
  return op;
}

OpCase pool(Random& random, PoolKind kind, const Shape& x, const Window& window) {
  return {fmt::format("pool {} on {}", static_cast<int>(kind), describe(x, window)),
          {{x, random.spaced_values(element_count(x)), Layout::channels_last}},
          [=](Rig& rig, const Ids& ids) { return ops::pool(rig.graph(), ids[0], kind, window); },
          [=, wiring = wire(window, x)](const Inputs& inputs) {
            const std::int64_t planes = x[0] * x[1];
            Values y(planes * wiring.outputs, kind == PoolKind::max ? -std::numeric_limits<double>::infinity() : 0);
            for (std::int64_t plane = 0; plane < planes; ++plane) {
              for (const Link& link : wiring.links) {
                const double value = inputs[0][plane * wiring.inputs + link.input];
                double& pooled = y[plane * wiring.outputs + link.output];
                pooled = kind == PoolKind::max ? std::max(pooled, value) : pooled + value / double(wiring.taps);
              }
            }
            return y;
          }};
}

OpCase random_pool(Random& random, PoolKind kind) {
  Shape x{random.pick({1, 3, 7}), random.pick({1, 3, 17, 32, 37})};
  Window window;
  const std::int64_t axes = random.pick({1, 2, 2, 3});
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const std::int64_t kernel = random.pick({1, 2, 2, 3, 4});
    add_axis(random, x, window, kernel, random.between(0, kernel / 2), 1, axes == 3 ? 4 : 16);
  }
  return pool(random, kind, x, window);
}

}  // namespace

OpCase convolution_case(Random& random) {
  const std::int64_t groups = random.pick({1, 1, 2, 3});
  Shape x{random.between(1, 3), groups * random.pick({1, 3, 5, 16, 17})};
  const Window window = random_convolution_window(random, x);
  return convolution(random, x, groups * random.pick({1, 3, 5, 16, 17}), window, groups);
}

// The shapes of common networks, which libraries have their own kernels for.
OpCase image_convolution_case(Random& random) {
  const Shape x{random.between(1, 3), random.pick({1, 3, 16, 32}), random.pick({7, 8}), random.pick({7, 12})};
  const std::int64_t kernel = random.pick({1, 3, 3, 5});
  const Window window{
      Shape(2, kernel), Shape(2, random.pick({1, 1, 2})), Shape(2, random.pick({0, kernel / 2})), {1, 1}};
  return convolution(random, x, random.pick({16, 32}), window, 1);
}

OpCase depthwise_convolution_case(Random& random) {
  Shape x{random.between(1, 3), random.pick({3, 5, 16, 17, 32})};
  const Window window = random_convolution_window(random, x);
  return convolution(random, x, x[1] * random.pick({1, 1, 2}), window, x[1]);
}

// oneDNN's AVX2 kernel gets some of these weight gradients wrong. ONEDNN_MAX_CPU_ISA=AVX2 selects it on a newer CPU.
OpCase shortcut_convolution_case(Random& random) {
  const Shape x{random.between(1, 3), random.pick({3, 5, 16, 17}), 8, 12};
  return convolution(random, x, random.pick({3, 16}), {{1, 1}, {2, 2}, {0, 0}, {1, 1}}, 1);
}

// More rows than im2col takes in one run, even with three threads.
OpCase long_convolution_case(Random& random) {
  const std::int64_t groups = random.between(1, 2);
  return convolution(random, {3, 33 * groups, 15, 13}, 2 * groups, {{5, 5}, {1, 1}, {2, 2}, {1, 1}}, groups);
}

// Samples that the CPU's direct weight gradient cuts into bands, and small ones that it takes several at a time.
OpCase pieced_convolution_case(Random& random) {
  const auto x = random.pick<Shape>({{2, 3, 2500}, {2, 2, 71, 37}, {1, 4, 15, 13, 17}, {13, 64, 7, 5}});
  Window window;
  for (std::size_t axis = 2; axis < x.size(); ++axis) {
    window.kernel.push_back(random.between(2, 3));
    window.stride.push_back(axis == 2 ? random.between(1, 2) : 1);
    window.padding.push_back(random.between(0, 2));
    window.dilation.push_back(random.between(1, 2));
  }
  return convolution(random, x, random.pick({3, 17}), window, 1);
}

// A convolution's links, followed the other way. What its stride leaves over is the output padding.
// What Winograd's method takes: images from under one tile to several blocks of them, under any padding.
OpCase tiled_convolution_case(Random& random) {
  const bool is_wide = random.between(0, 3) == 0;
  const std::int64_t kernel = random.pick({3, 5});
  Shape x{random.between(1, 3), is_wide ? random.pick({48, 128}) : random.pick({16, 32})};
  Window window;
  for (int axis = 0; axis < 2; ++axis) {
    add_axis(random, x, window, kernel, random.pick({0, kernel / 2, kernel / 2, kernel}), 1, is_wide ? 3 : 28);
  }
  window.stride = {1, 1};
  return convolution(random, x, is_wide ? random.pick({64, 112}) : random.pick({16, 32}), window, 1);
}

OpCase transposed_convolution_case(Random& random) {
  const std::int64_t groups = random.pick({1, 1, 2, 3});
  const std::int64_t group_in = random.pick({1, 3, 16, 17});
  const std::int64_t group_out = random.pick({1, 5, 16});
  Shape y{random.between(1, 3), groups * group_out};
  const Window window = random_convolution_window(random, y);
  const Shape x = window.output_shape(y, groups * group_in);
  Shape output_padding;
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const std::int64_t reach = window.dilation[axis] * (window.kernel[axis] - 1) + 1;
    output_padding.push_back((y[axis + 2] + 2 * window.padding[axis] - reach) % window.stride[axis]);
  }
  const bool bias = random.coin();
  OpCase op;
  op.description = fmt::format("transposed convolution {}, to {}, groups {}, bias {}", describe(x, window),
                               to_string(y), groups, bias);
  op.add_operand(random, x, Layout::channels_last);
  op.add_operand(random, concatenate({x[1], group_out}, window.kernel), Layout::channels_last);
  if (bias) op.add_operand(random, {y[1]});
  op.build = [=](Rig& rig, const Ids& ids) {
    return ops::transposed_convolution(rig.graph(), ids[0], ids[1], bias ? ids[2] : kNoTensor, window, output_padding,
                                       groups);
  };
  op.reference = [=, wiring = wire(window, y)](const Inputs& inputs) {
    Values result;
    for (std::int64_t sample = 0; sample < x[0]; ++sample) {
      for (std::int64_t out = 0; out < y[1]; ++out) {
        Values plane(wiring.inputs, bias ? inputs[2][out] : 0);
        const std::int64_t first_in = out / group_out * group_in;
        for (std::int64_t in = first_in; in < first_in + group_in; ++in) {
          const double* image = &inputs[0][(sample * x[1] + in) * wiring.outputs];
          const double* weight = &inputs[1][(in * group_out + out % group_out) * wiring.taps];
          for (const Link& link : wiring.links) plane[link.input] += image[link.output] * weight[link.tap];
        }
        result.insert(result.end(), plane.begin(), plane.end());
      }
    }
    return result;
  };
  return op;
}

OpCase max_pool_case(Random& random) { return random_pool(random, PoolKind::max); }

OpCase average_pool_case(Random& random) { return random_pool(random, PoolKind::average); }

// Samples that the CPU cuts into several slabs, with windows that overlap, touch or leave gaps.
OpCase large_pool_case(Random& random) {
  const std::int64_t kernel = random.between(2, 3);
  const Window window{{kernel, 2}, {random.between(2, 3), 2}, {random.between(0, 1), 0}, {1, 1}};
  return pool(random, random.coin() ? PoolKind::max : PoolKind::average,
              {random.between(1, 2), 32, random.between(110, 112), 19}, window);
}

OpCase global_pool_case(Random& random) {
  const PoolKind kind = random.coin() ? PoolKind::max : PoolKind::average;
  Shape extent(random.between(1, 3));
  for (std::int64_t& size : extent) size = random.pick({1, 3, 8});
  const Shape x = concatenate({random.pick({1, 5}), random.pick({1, 3, 17, 64})}, extent);
  const Shape ones(extent.size(), 1);
  OpCase op = pool(random, kind, x, {extent, ones, Shape(extent.size(), 0), ones});
  op.build = [=](Rig& rig, const Ids& ids) { return ops::global_pool(rig.graph(), ids[0], kind); };
  return op;
}

}  // namespace tutti::test
