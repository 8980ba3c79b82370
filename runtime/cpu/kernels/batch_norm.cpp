#include "runtime/ops/batch_norm.h"

#include <limits>

#include "runtime/cpu/channel_strips.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/math/batch_norm.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

// What both directions share: norm(x) = (x - mean) * scale + bias, with the constants repeated along a strip.
template <class T>
class NormKernel : public Kernel {
 protected:
  explicit NormKernel(const TensorType& x)
      : channels_(x.shape[1]),
        count_(x.count()),
        rows_per_sample_(count_ / x.shape[0] / channels_),
        strips_(channels_),
        mean_(strips_.make_constants()),
        scale_(mean_),
        bias_(mean_) {}

  void set_channel(std::int64_t channel, T mean, T inverse_deviation, T weight, T bias) {
    strips_.set(mean_, channel, mean);
    strips_.set(scale_, channel, weight * inverse_deviation);
    strips_.set(bias_, channel, bias);
  }

  [[nodiscard]] auto normaliser(const T* x) const {
    return [x, mean = mean_.data(), scale = scale_.data(), bias = bias_.data()](std::int64_t i, std::int64_t j) {
      return math::normalised(x[i], mean[j], scale[j], bias[j]);
    };
  }

  void zero_padding(T* tensor, std::int64_t rows) const { std::fill(tensor + rows * channels_, tensor + count_, T(0)); }

  std::int64_t channels_, count_, rows_per_sample_;
  ChannelStrips<T> strips_;
  std::vector<T> mean_, scale_, bias_;
};

template <class T>
class Forward : public NormKernel<T> {
  using Op = ops::BatchNorm;

 public:
  Forward(Op op, const TensorType& x) : NormKernel<T>(x), op_(std::move(op)), origin_(this->mean_) {}

  void run(const Operands& operands) override {
    const std::int64_t rows = operands.in<ops::StepControl>(Op::kControl)->samples * this->rows_per_sample_;
    if (op_.training) {
      measure(operands, rows);
    } else {
      for (std::int64_t c = 0; c < this->channels_; ++c) {
        this->set_channel(c, operands.in<T>(Op::kRunningMean)[c], inverse_deviation(operands.in<T>(Op::kRunningVar)[c]),
                          operands.in<T>(Op::kWeight)[c], operands.in<T>(Op::kBias)[c]);
      }
    }
    T* y = operands.out<T>(0);
    const auto norm = this->normaliser(operands.in<T>(Op::kX));
    if (const T* residual = operands.in<T>(Op::kResidual)) {
      write(y, rows, [=](std::int64_t i, std::int64_t j) { return norm(i, j) + residual[i]; });
    } else {
      write(y, rows, norm);
    }
    this->zero_padding(y, rows);
  }

 private:
  [[nodiscard]] T inverse_deviation(double variance) const { return T(math::inverse_deviation(variance, op_.eps)); }

  void measure(const Operands& operands, std::int64_t rows) {
    const T* x = operands.in<T>(Op::kX);
    for (std::int64_t c = 0; c < this->channels_; ++c) this->strips_.set(origin_, c, x[c]);
    const auto terms = [x, origin = origin_.data()](std::int64_t i, std::int64_t j) {
      const T distance = x[i] - origin[j];
      return std::array{distance, distance * distance};
    };
    this->strips_.sum(rows, terms, [&](std::int64_t c, double sum, double squares) {
      const math::ChannelMoments moments(rows, x[c], sum, squares);
      T* saved = operands.out<T>(1);
      saved[c] = T(moments.mean);
      saved[this->channels_ + c] = inverse_deviation(moments.variance);
      this->set_channel(c, saved[c], saved[this->channels_ + c], operands.in<T>(Op::kWeight)[c],
                        operands.in<T>(Op::kBias)[c]);
      moments.blend_into(operands.out<T>(2)[c], operands.out<T>(3)[c], op_.momentum);
    });
  }

  template <class Value>
  void write(T* y, std::int64_t rows, Value value) const {
    const T floor = op_.relu ? 0 : -std::numeric_limits<T>::infinity();
    this->strips_.for_each(rows, [=](std::int64_t i, std::int64_t j) {
      const T result = value(i, j);
      y[i] = result < floor ? floor : result;
    });
  }

  Op op_;
  std::vector<T> origin_;
};

template <class T>
class Gradient : public NormKernel<T> {
  using Op = ops::BatchNormGradient;

 public:
  Gradient(bool relu, const KernelRequest& request)
      : NormKernel<T>(request.input(Op::kX)),
        relu_(relu),
        accumulates_(request.node.accumulates),
        offset_(this->mean_),
        slope_(this->mean_) {}

  void run(const Operands& operands) override {
    const T* saved = operands.in<T>(Op::kSaved);
    for (std::int64_t c = 0; c < this->channels_; ++c) {
      this->set_channel(c, saved[c], saved[this->channels_ + c], operands.in<T>(Op::kWeight)[c],
                        operands.in<T>(Op::kBias)[c]);
    }
    const T* dy = operands.in<T>(Op::kDy);
    if (!relu_) return propagate(operands, [=](std::int64_t i, std::int64_t) { return dy[i]; });
    propagate(operands, [=, norm = this->normaliser(operands.in<T>(Op::kX))](std::int64_t i, std::int64_t j) {
      const T gradient = dy[i];
      return norm(i, j) > 0 ? gradient : 0;
    });
  }

 private:
  template <class Dy>
  void propagate(const Operands& operands, Dy dy) {
    const std::int64_t rows = operands.in<ops::StepControl>(Op::kControl)->samples * this->rows_per_sample_;
    const T* x = operands.in<T>(Op::kX);
    const T* mean = this->mean_.data();
    const auto terms = [=](std::int64_t i, std::int64_t j) {
      const T gradient = dy(i, j);
      return std::array{gradient, gradient * (x[i] - mean[j])};
    };
    this->strips_.sum(rows, terms, [&](std::int64_t c, double sum, double moment) {
      const math::ChannelGradients gradients(rows, operands.in<T>(Op::kSaved)[this->channels_ + c], sum, moment);
      const auto store = [&](std::size_t output, double value) {
        T& gradient = operands.out<T>(output)[c];
        gradient = T(value) + (accumulates_[output] ? gradient : 0);
      };
      store(1, gradients.weight);
      store(2, gradients.bias);
      this->strips_.set(offset_, c, gradients.offset);
      this->strips_.set(slope_, c, gradients.slope);
    });

    T* dx = operands.out<T>(0);
    if (dx == nullptr) return;
    this->strips_.for_each(rows, [=, scale = this->scale_.data(), offset = offset_.data(), slope = slope_.data()](
                                     std::int64_t i, std::int64_t j) {
      dx[i] = math::norm_input_gradient(dy(i, j), x[i], mean[j], scale[j], offset[j], slope[j]);
    });
    this->zero_padding(dx, rows);
  }

  bool relu_;
  std::bitset<8> accumulates_;
  std::vector<T> offset_, slope_;
};

template <class T>
KernelPointer forward(const ops::BatchNorm& op, const KernelRequest& request) {
  return std::make_unique<Forward<T>>(op, request.input(0));
}

template <class T>
KernelPointer gradient(const ops::BatchNormGradient& op, const KernelRequest& request) {
  return std::make_unique<Gradient<T>>(op.relu, request);
}

}  // namespace

void add_batch_norm_kernels(KernelTable& table) {
  table.add<ops::BatchNorm>(forward<float>, forward<double>);
  table.add<ops::BatchNormGradient>(gradient<float>, gradient<double>);
}

}  // namespace tutti::cpu
