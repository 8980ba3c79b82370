#include "runtime/ops/window.h"

#include <array>

#include "runtime/base/error.h"

namespace tutti::ops {

const char* spatial_axis_names(std::size_t axes) {
  return std::array{"length", "height, width", "depth, height, width"}.at(axes - 1);
}

std::size_t spatial_axes(const Shape& input) {
  if (input.size() < 3 || input.size() > 5) {
    reject("it takes samples with channels and one to three spatial axes but gets {}; check the layer before it",
           to_string(axes_from(input, 1)));
  }
  return input.size() - 2;
}

std::string Window::describe() const {
  const auto unless = [](std::int64_t usual, const char* name, const Shape& values) {
    return values == Shape(values.size(), usual) ? "" : fmt::format(", {} {}", name, to_string(values));
  };
  return "kernel " + to_string(kernel) + unless(1, "stride", stride) + unless(0, "padding", padding) +
         unless(1, "dilation", dilation);
}

void Window::check_axes(const Shape& input) const {
  if (input.size() == kernel.size() + 2) return;
  reject("it takes samples of shape [channels, {}] but gets {}; check the layer before it, or set data.input.shape",
         spatial_axis_names(kernel.size()), to_string(axes_from(input, 1)));
}

Shape Window::output_shape(const Shape& input, std::int64_t channels) const {
  check_axes(input);
  Shape output{input[0], channels};
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    const std::int64_t slack = input[axis + 2] + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1;
    if (slack < 0) {
      reject(
          "a kernel of {} with padding {} and dilation {} is larger than its input of shape {}; use a smaller "
          "kernel or more padding",
          to_string(kernel), to_string(padding), to_string(dilation), to_string(axes_from(input, 1)));
    }
    output.push_back(slack / stride[axis] + 1);
  }
  return output;
}

Shape Window::transposed_shape(const Shape& input, std::int64_t channels, const Shape& output_padding) const {
  check_axes(input);
  Shape output{input[0], channels};
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    if (output_padding[axis] >= stride[axis]) {
      reject("output_padding {} must be below stride {}; use less output_padding", to_string(output_padding),
             to_string(stride));
    }
    const std::int64_t spread = element_count({input[axis + 2], stride[axis]}) - stride[axis];
    output.push_back(spread + dilation[axis] * (kernel[axis] - 1) + 1 + output_padding[axis] - 2 * padding[axis]);
    if (output.back() < 1) {
      reject("padding {} leaves nothing of its output for samples of shape {}; use less padding", to_string(padding),
             to_string(axes_from(input, 1)));
    }
  }
  return output;
}

}  // namespace tutti::ops
