#include "tests/cuda/stand_in/libraries/convolution.h"

#include <functional>
#include <numeric>

#include "tests/cuda/stand_in/libraries/gpu.h"

namespace tutti::stand_in {
namespace {

void accept(cudnnStatus_t status) { require(status == CUDNN_STATUS_SUCCESS, "cuDNN accepts the descriptors"); }

std::size_t count_of(const std::array<int, 5>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::size_t{1}, std::multiplies());
}

void read_image(cudnnTensorDescriptor_t tensor, cudnnDataType_t expected_type, int expected_axes,
                std::array<int, 5>& sizes) {
  cudnnDataType_t type{};
  int axes = 0;
  std::array<int, 5> strides{};
  accept(cudnnGetTensorNdDescriptor(tensor, expected_axes, &type, &axes, sizes.data(), strides.data()));
  require(type == expected_type && axes == expected_axes, "images have the filter's type and axes");
  bool is_packed = strides[1] == 1;
  int stride = sizes[1];
  for (int axis = axes - 1; axis >= 2; stride *= sizes[axis--]) is_packed = is_packed && strides[axis] == stride;
  require(is_packed && strides[0] == stride, "images are packed and channels-last");
}

}  // namespace

Convolution::Convolution(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t weight, cudnnConvolutionDescriptor_t window,
                         cudnnTensorDescriptor_t y) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  accept(cudnnGetFilterNdDescriptor(weight, 5, &type, &format, &axes_, weight_.data()));
  require(format == CUDNN_TENSOR_NHWC && (axes_ == 4 || axes_ == 5), "a filter is channels-last, with 4 or 5 axes");
  dtype_ = type == CUDNN_DATA_DOUBLE ? DType::f64 : (type == CUDNN_DATA_BFLOAT16 ? DType::bf16 : DType::f32);
  read_image(x, type, axes_, x_);
  read_image(y, type, axes_, y_);

  int spatial = 0;
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t compute{};
  accept(cudnnGetConvolutionNdDescriptor(window, axes_ - 2, &spatial, padding_.data(), stride_.data(), dilation_.data(),
                                         &mode, &compute));
  accept(cudnnGetConvolutionGroupCount(window, &groups_));
  accept(cudnnGetConvolutionMathType(window, &math_));
  require(spatial == axes_ - 2 && mode == CUDNN_CROSS_CORRELATION, "the window is a cross-correlation on each axis");
  require(compute == (dtype_ == DType::f64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT), "the compute type suits the data");
  if (axes_ == 4) x_[4] = weight_[4] = y_[4] = 1;

  Axes expected{1, 1, 1, 1, 1};
  accept(cudnnGetConvolutionNdForwardOutputDim(window, x, weight, axes_, expected.data()));
  require(expected == y_ && x_[1] == weight_[1] * groups_, "the sizes are those that cuDNN works out");
}

template <class Body>
void Convolution::for_each_tap(Body body) const {
  const int taps = weight_[2] * weight_[3] * weight_[4];
  const int positions = y_[2] * y_[3] * y_[4];
  for (std::int64_t row = 0; row < std::int64_t{y_[0]} * positions; ++row) {
    const auto at = static_cast<int>(row % positions);
    const std::array output{at / y_[4] / y_[3], at / y_[4] % y_[3], at % y_[4]};
    for (int tap = 0; tap < taps; ++tap) {
      const std::array offset{tap / weight_[4] / weight_[3], tap / weight_[4] % weight_[3], tap % weight_[4]};
      std::int64_t source = row / positions;
      bool is_inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const int input = output[axis] * stride_[axis] - padding_[axis] + offset[axis] * dilation_[axis];
        is_inside = is_inside && input >= 0 && input < x_[axis + 2];
        source = source * x_[axis + 2] + input;
      }
      if (is_inside) body(source * x_[1], std::int64_t{tap} * weight_[1], row * y_[1]);
    }
  }
}

void Convolution::compute(Result result, const std::array<const void*, 3>& inputs, double alpha, double beta,
                          void* output) const {
  const bool as_tf32 = dtype_ == DType::f32 && math_ != CUDNN_FMA_MATH;
  const auto values = [&](const void* start, const Axes& sizes) {
    return start == nullptr ? std::vector<double>(count_of(sizes)) : load(start, count_of(sizes), dtype_, as_tf32);
  };
  std::vector<double> x = values(inputs[0], x_);
  std::vector<double> weight = values(inputs[1], weight_);
  std::vector<double> y = values(inputs[2], y_);
  const int depth = weight_[1];
  const auto per_filter = std::ssize(weight) / weight_[0];
  for_each_tap([&](std::int64_t x_at, std::int64_t weight_at, std::int64_t y_at) {
    for (int filter = 0; filter < y_[1]; ++filter) {
      double* pixel = &x[x_at + std::int64_t{filter / (y_[1] / groups_)} * depth];
      double* tap = &weight[filter * per_filter + weight_at];
      double& sum = y[y_at + filter];
      if (result == Result::y) {
        sum = std::inner_product(pixel, pixel + depth, tap, sum);
        continue;
      }
      double* gradient = result == Result::x ? pixel : tap;
      const double* other = result == Result::x ? tap : pixel;
      for (int channel = 0; channel < depth; ++channel) gradient[channel] += other[channel] * sum;
    }
  });
  std::vector<double>& sums = result == Result::y ? y : (result == Result::x ? x : weight);
  store(output, blend(alpha, std::move(sums), beta, output, dtype_), dtype_);
}

}  // namespace tutti::stand_in
