#include "runtime/ops/window.h"

#include <array>

#include "runtime/base/error.h"

namespace tutti::ops {

Shape Window::output_shape(const Shape& input, std::int64_t channels) const {
  const std::string sample = to_string(axes_from(input, 1));
  if (input.size() != kernel.size() + 2) {
    constexpr std::array kAxes{"length", "height, width", "depth, height, width"};
    reject("it takes samples of shape [channels, {}] but gets {}; check the layer before it, or set data.input.shape",
           kAxes.at(kernel.size() - 1), sample);
  }
  Shape output{input[0], channels};
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    const std::int64_t slack = input[axis + 2] + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1;
    if (slack < 0) {
      reject(
          "a kernel of {} with padding {} and dilation {} is larger than its input of shape {}; use a smaller "
          "kernel or more padding",
          to_string(kernel), to_string(padding), to_string(dilation), sample);
    }
    output.push_back(slack / stride[axis] + 1);
  }
  return output;
}

}  // namespace tutti::ops
