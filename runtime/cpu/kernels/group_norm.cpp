#include "runtime/ops/group_norm.h"

#include <limits>

#include "runtime/cpu/channel_strips.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/math/group_norm.h"

// Both passes over a sample follow each other, so that the second finds it in cache.
namespace tutti::cpu {
namespace {

using math::ChannelSums;

// One thread's constants for the sample that it is at, repeated along a strip.
template <class T>
struct Worker {
  ChannelStrips<T> strips;
  LineVector<T> mean, scale, bias, weight, inverse_deviation, offset, slope;
  std::vector<ChannelSums> of_group;

  Worker(std::int64_t channels, std::int64_t groups, bool threaded)
      : strips(channels, threaded), of_group(static_cast<std::size_t>(groups)) {
    for (auto* constants : {&mean, &scale, &bias, &weight, &inverse_deviation, &offset, &slope}) {
      *constants = strips.make_constants();
    }
  }

  [[nodiscard]] auto normaliser(const T* x) const {
    return [x, means = mean.data(), scales = scale.data(), biases = bias.data()](std::int64_t i, std::int64_t j) {
      return math::normalised(x[i], means[j], scales[j], biases[j]);
    };
  }
};

// Threads take whole samples, or share each in turn if the samples are large.
template <class T>
class GroupKernel : public Kernel {
 protected:
  using Statistics = math::GroupStatistics<T>;

  GroupKernel(const Shape& x, std::int64_t groups)
      : samples_(x[0]),
        channels_(x[1]),
        pixels_(element_count(axes_from(x, 2))),
        groups_(groups),
        group_size_(channels_ / groups) {
    const bool large = length() >= 4 * kValuesPerThread * thread_count() || samples_ < thread_count();
    grain_ = large ? samples_ : rows_per_thread(length());
    workers_.assign(large ? 1 : thread_count(), Worker<T>(channels_, groups, large));
  }

  [[nodiscard]] std::int64_t length() const { return pixels_ * channels_; }
  [[nodiscard]] ChannelSums no_sums() const { return {static_cast<double>(pixels_ * group_size_), 0, 0}; }

  // body(worker, sample)
  template <class Body>
  void for_each_sample(const T* weight, const T* bias, Body body) {
    parallel_ranges(samples_, grain_, [&](Range samples, int part) {
      Worker<T>& worker = workers_[part];
      for (std::int64_t c = 0; c < channels_; ++c) {
        worker.strips.set(worker.weight, c, weight[c]);
        worker.strips.set(worker.bias, c, bias[c]);
      }
      for (std::int64_t sample = samples.begin; sample < samples.end; ++sample) {
        std::ranges::fill(worker.of_group, no_sums());
        body(worker, sample);
      }
    });
  }

  void set_group(Worker<T>& worker, LineVector<T>& constants, std::int64_t group, T value) const {
    for (std::int64_t c = group * group_size_; c < (group + 1) * group_size_; ++c)
      worker.strips.set(constants, c, value);
  }

  void set_statistics(Worker<T>& worker, const Statistics* of_group) const {
    for (std::int64_t group = 0; group < groups_; ++group) {
      set_group(worker, worker.mean, group, of_group[group].mean);
      set_group(worker, worker.inverse_deviation, group, of_group[group].inverse_deviation);
    }
    std::ranges::transform(worker.weight, worker.inverse_deviation, worker.scale.begin(), std::multiplies{});
  }

  std::int64_t samples_, channels_, pixels_, groups_, group_size_;

 private:
  std::int64_t grain_ = 1;
  std::vector<Worker<T>> workers_;
};

template <class T>
class Forward : public GroupKernel<T> {
  using typename GroupKernel<T>::Statistics;

 public:
  Forward(const ops::GroupNorm& op, const KernelRequest& request)
      : GroupKernel<T>(request.input(0).shape, op.groups),
        eps_(op.eps),
        floor_(op.relu ? 0 : -std::numeric_limits<T>::infinity()) {}

  void run(const Operands& operands) override {
    this->for_each_sample(operands.in<T>(1), operands.in<T>(2), [&](Worker<T>& worker, std::int64_t sample) {
      const T* x = operands.in<T>(0) + sample * this->length();
      T* y = operands.out<T>(0) + sample * this->length();
      Statistics* saved = operands.out<Statistics>(1) + sample * this->groups_;
      measure(worker, x, saved);
      this->set_statistics(worker, saved);
      worker.strips.for_each(this->pixels_,
                             [y, floor = floor_, norm = worker.normaliser(x)](std::int64_t i, std::int64_t j) {
                               const T result = norm(i, j);
                               y[i] = result < floor ? floor : result;
                             });
    });
  }

 private:
  // By the distances to each group's first value.
  void measure(Worker<T>& worker, const T* x, Statistics* saved) const {
    const std::int64_t size = this->group_size_;
    for (std::int64_t group = 0; group < this->groups_; ++group)
      this->set_group(worker, worker.mean, group, x[group * size]);
    const auto terms = [x, origin = worker.mean.data()](std::int64_t i, std::int64_t j) {
      const T distance = x[i] - origin[j];
      return std::array{distance, distance * distance};
    };
    worker.strips.sum(this->pixels_, terms, [&](std::int64_t c, double sum, double squares) {
      worker.of_group[c / size].first += sum;
      worker.of_group[c / size].second += squares;
    });
    for (std::int64_t group = 0; group < this->groups_; ++group) {
      const ChannelSums& sums = worker.of_group[group];
      saved[group] = Statistics::from({sums.rows(), x[group * size], sums.first, sums.second}, eps_);
    }
  }

  double eps_;
  T floor_;
};

template <class T>
class Gradient : public GroupKernel<T> {
  using Op = ops::GroupNormGradient;
  using typename GroupKernel<T>::Statistics;
  using Parts = std::array<double, 2>;  // a sample's, in the gradients of a channel's weight and bias

 public:
  Gradient(const Op& op, const KernelRequest& request)
      : GroupKernel<T>(request.input(Op::kX).shape, op.groups),
        relu_(op.relu),
        accumulates_(request.node.accumulates) {}

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return sizeof(Parts) * this->samples_ * this->channels_;
  }

  void run(const Operands& operands) override {
    this->for_each_sample(
        operands.in<T>(Op::kWeight), operands.in<T>(Op::kBias), [&](Worker<T>& worker, std::int64_t sample) {
          const std::int64_t start = sample * this->length();
          const T* dy = operands.in<T>(Op::kDy) + start;
          if (!relu_) return propagate(operands, worker, sample, [=](std::int64_t i, std::int64_t) { return dy[i]; });
          propagate(operands, worker, sample,
                    [=, norm = worker.normaliser(operands.in<T>(Op::kX) + start)](std::int64_t i, std::int64_t j) {
                      const T gradient = dy[i];
                      return norm(i, j) > 0 ? gradient : 0;
                    });
        });
    add_up_parts(operands);
  }

 private:
  template <class Dy>
  void propagate(const Operands& operands, Worker<T>& worker, std::int64_t sample, Dy dy) const {
    const T* x = operands.in<T>(Op::kX) + sample * this->length();
    const Statistics* saved = operands.in<Statistics>(Op::kSaved) + sample * this->groups_;
    Parts* parts = reinterpret_cast<Parts*>(operands.workspace) + sample * this->channels_;
    this->set_statistics(worker, saved);
    const T* mean = worker.mean.data();
    const auto terms = [=](std::int64_t i, std::int64_t j) {
      const T gradient = dy(i, j);
      return std::array{gradient, gradient * (x[i] - mean[j])};
    };
    worker.strips.sum(this->pixels_, terms, [&](std::int64_t c, double sum, double moment) {
      parts[c] = {moment * worker.inverse_deviation[c], sum};
      worker.of_group[c / this->group_size_].first += worker.weight[c] * sum;
      worker.of_group[c / this->group_size_].second += worker.weight[c] * moment;
    });
    if (operands.outputs[0] == nullptr) return;

    for (std::int64_t group = 0; group < this->groups_; ++group) {
      const auto correction = math::GroupCorrection<T>::from(worker.of_group[group], saved[group].inverse_deviation);
      this->set_group(worker, worker.offset, group, correction.offset);
      this->set_group(worker, worker.slope, group, correction.slope);
    }
    T* dx = operands.out<T>(0) + sample * this->length();
    const T* weight = worker.weight.data();
    const T* inverse_deviation = worker.inverse_deviation.data();
    const T* offset = worker.offset.data();
    const T* slope = worker.slope.data();
    worker.strips.for_each(this->pixels_, [=](std::int64_t i, std::int64_t j) {
      dx[i] = math::group_input_gradient<T>(dy(i, j), x[i], weight[j], {mean[j], inverse_deviation[j]},
                                            {offset[j], slope[j]});
    });
  }

  void add_up_parts(const Operands& operands) const {
    const auto* parts = reinterpret_cast<const Parts*>(operands.workspace);
    for (std::int64_t c = 0; c < this->channels_; ++c) {
      for (const std::size_t output : {1, 2}) {
        T& gradient = operands.out<T>(output)[c];
        double total = accumulates_[output] ? gradient : 0;
        for (std::int64_t sample = 0; sample < this->samples_; ++sample)
          total += parts[sample * this->channels_ + c][output - 1];
        gradient = T(total);
      }
    }
  }

  bool relu_;
  std::bitset<8> accumulates_;
};

template <class Made, class Op>
KernelPointer make(const Op& op, const KernelRequest& request) {
  return std::make_unique<Made>(op, request);
}

}  // namespace

void add_group_norm_kernels(KernelTable& table) {
  table.add<ops::GroupNorm>(make<Forward<float>>, make<Forward<double>>);
  table.add<ops::GroupNormGradient>(make<Gradient<float>>, make<Gradient<double>>);
}

}  // namespace tutti::cpu
