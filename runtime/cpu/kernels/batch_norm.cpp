#include "runtime/ops/batch_norm.h"

#include <limits>

#include "runtime/cpu/channel_strips.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/math/activations.h"
#include "runtime/math/batch_norm.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

using math::ChannelSums;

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
        bias_(mean_),
        origin_(mean_) {}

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

  [[nodiscard]] std::int64_t real_rows(const Operands& operands, std::size_t control) const {
    return operands.in<ops::StepControl>(control)->samples * rows_per_sample_;
  }

  // Calls done(channel, origin, sum, squares) with the sums of the distances to the channel's first value.
  template <class Done>
  void sum_distances(const T* x, std::int64_t rows, Done done) {
    for (std::int64_t c = 0; c < channels_; ++c) strips_.set(origin_, c, x[c]);
    const auto terms = [x, origin = origin_.data()](std::int64_t i, std::int64_t j) {
      const T distance = x[i] - origin[j];
      return std::array{distance, distance * distance};
    };
    strips_.sum(rows, terms, [&](std::int64_t c, double sum, double squares) { done(c, x[c], sum, squares); });
  }

  void zero_padding(T* tensor, std::int64_t rows) const { std::fill(tensor + rows * channels_, tensor + count_, T(0)); }

  std::int64_t channels_, count_, rows_per_sample_;
  ChannelStrips<T> strips_;
  LineVector<T> mean_, scale_, bias_, origin_;
};

template <class T>
class Sums : public NormKernel<T> {
 public:
  explicit Sums(const TensorType& x) : NormKernel<T>(x) {}

  void run(const Operands& operands) override {
    const std::int64_t rows = this->real_rows(operands, 1);
    this->sum_distances(operands.in<T>(0), rows, [&](std::int64_t c, double origin, double sum, double squares) {
      operands.out<ChannelSums>(0)[c] = ChannelSums::about_zero(rows, origin, sum, squares);
    });
  }
};

template <class T>
class Forward : public NormKernel<T> {
  using Op = ops::BatchNorm;

 public:
  Forward(Op op, const TensorType& x) : NormKernel<T>(x), op_(std::move(op)) {}

  void run(const Operands& operands) override {
    const std::int64_t rows = this->real_rows(operands, Op::kControl);
    if (const auto* sums = operands.in<ChannelSums>(Op::kSums)) {
      for (std::int64_t c = 0; c < this->channels_; ++c) adopt(operands, c, math::ChannelMoments(sums[c]));
    } else if (op_.training) {
      this->sum_distances(operands.in<T>(Op::kX), rows, [&](std::int64_t c, double origin, double sum, double squares) {
        adopt(operands, c, {rows, origin, sum, squares});
      });
    } else {
      const T* mean = operands.in<T>(Op::kRunningMean);
      const T* bias = operands.in<T>(Op::kBias);
      for (std::int64_t c = 0; c < this->channels_; ++c) {
        this->set_channel(c, mean == nullptr ? 0 : mean[c], inverse_deviation(operands.in<T>(Op::kRunningVar)[c]),
                          operands.in<T>(Op::kWeight)[c], bias == nullptr ? 0 : bias[c]);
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

  void adopt(const Operands& operands, std::int64_t c, const math::ChannelMoments& moments) {
    T* saved = operands.out<T>(1);
    saved[c] = T(moments.mean);
    saved[this->channels_ + c] = inverse_deviation(moments.variance);
    this->set_channel(c, saved[c], saved[this->channels_ + c], operands.in<T>(Op::kWeight)[c],
                      operands.in<T>(Op::kBias)[c]);
    moments.blend_into(operands.out<T>(2)[c], operands.out<T>(3)[c], op_.momentum);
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
};

// Also the kernel of BatchNormGradientSums, which stops after the first pass.
template <class T>
class Gradient : public NormKernel<T> {
  using Op = ops::BatchNormBackward;

 public:
  Gradient(bool relu, const KernelRequest& request)
      : NormKernel<T>(request.input(Op::kX)),
        relu_(relu),
        sums_only_(request.node.as<ops::BatchNormGradientSums>() != nullptr),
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
    if (const T* y = sums_only_ ? nullptr : operands.in<T>(Op::kY)) {
      T* masked = operands.out<T>(ops::BatchNormGradient::kResidualGradient);
      for_each_value(this->count_, [=](std::int64_t i) { masked[i] = dy[i] * math::Relu::slope(y[i]); });
      dy = masked;
    }
    if (!relu_) return propagate(operands, [=](std::int64_t i, std::int64_t) { return dy[i]; });
    propagate(operands, [=, norm = this->normaliser(operands.in<T>(Op::kX))](std::int64_t i, std::int64_t j) {
      const T gradient = dy[i];
      return norm(i, j) > 0 ? gradient : 0;
    });
  }

 private:
  void adopt(const Operands& operands, std::int64_t c, const ChannelSums& own, const ChannelSums& all) {
    const math::ChannelGradients gradients(operands.in<T>(Op::kSaved)[this->channels_ + c], own, all);
    const auto store = [&](std::size_t output, double value) {
      T& gradient = operands.out<T>(output)[c];
      gradient = T(value) + (accumulates_[output] ? gradient : 0);
    };
    store(1, gradients.weight);
    store(2, gradients.bias);
    this->strips_.set(offset_, c, gradients.offset);
    this->strips_.set(slope_, c, gradients.slope);
  }

  template <class Dy>
  void propagate(const Operands& operands, Dy dy) {
    const std::int64_t rows = this->real_rows(operands, Op::kControl);
    const T* x = operands.in<T>(Op::kX);
    const T* mean = this->mean_.data();
    const auto terms = [=](std::int64_t i, std::int64_t j) {
      const T gradient = dy(i, j);
      return std::array{gradient, gradient * (x[i] - mean[j])};
    };
    if (const auto* own = sums_only_ ? nullptr : operands.in<ChannelSums>(Op::kOwnSums)) {
      for (std::int64_t c = 0; c < this->channels_; ++c) {
        adopt(operands, c, own[c], operands.in<ChannelSums>(Op::kAllSums)[c]);
      }
    } else {
      this->strips_.sum(rows, terms, [&](std::int64_t c, double sum, double moment) {
        const ChannelSums sums{static_cast<double>(rows), sum, moment};
        if (!sums_only_) return adopt(operands, c, sums, sums);
        operands.out<ChannelSums>(0)[c] = operands.out<ChannelSums>(1)[c] = sums;
      });
    }

    T* dx = sums_only_ ? nullptr : operands.out<T>(0);
    if (dx == nullptr) return;
    this->strips_.for_each(rows, [=, scale = this->scale_.data(), offset = offset_.data(), slope = slope_.data()](
                                     std::int64_t i, std::int64_t j) {
      dx[i] = math::norm_input_gradient(dy(i, j), x[i], mean[j], scale[j], offset[j], slope[j]);
    });
    this->zero_padding(dx, rows);
  }

  bool relu_, sums_only_;
  std::bitset<8> accumulates_;
  LineVector<T> offset_, slope_;
};

template <class T>
KernelPointer forward(const ops::BatchNorm& op, const KernelRequest& request) {
  return std::make_unique<Forward<T>>(op, request.input(0));
}

template <class T>
KernelPointer sums(const ops::BatchNormSums& /*op*/, const KernelRequest& request) {
  return std::make_unique<Sums<T>>(request.input(0));
}

template <class T, class Op>
KernelPointer gradient(const Op& op, const KernelRequest& request) {
  return std::make_unique<Gradient<T>>(op.relu, request);
}

}  // namespace

void add_batch_norm_kernels(KernelTable& table) {
  table.add<ops::BatchNorm>(forward<float>, forward<double>);
  table.add<ops::BatchNormGradient>(gradient<float>, gradient<double>);
  table.add<ops::BatchNormSums>(sums<float>, sums<double>);
  table.add<ops::BatchNormGradientSums>(gradient<float>, gradient<double>);
}

}  // namespace tutti::cpu
