#include "trainer/diagnostics/report/residuals.h"

#include <cmath>

#include "runtime/base/range.h"

namespace tutti {
namespace {

constexpr std::int64_t kMostUnnamedQuantities = 12;
constexpr std::int64_t kMostQuantities = 256;
constexpr std::int64_t kMostPositions = 1 << 20;
constexpr std::size_t kMostScatterPoints = 1200;

// That of the variables or channels, if there is one.
std::optional<std::size_t> quantity_axis(const Head& head, const preview::Layout& layout) {
  const Shape& shape = layout.shape;
  const auto last_where = [&](auto holds) {
    std::optional<std::size_t> found;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] > 1 && shape[axis] <= kMostQuantities && holds(axis)) found = axis;
    }
    return found;
  };
  const auto is_normalised_apart = [&](std::size_t axis) {
    return shape[axis] == std::ssize(head.normalisation.mean) &&
           element_count(axes_from(shape, axis + 1)) == head.normalisation.channel_length;
  };
  if (const auto axis = last_where(is_normalised_apart)) return axis;
  if (const auto axis = last_where([&](std::size_t each) { return !layout.names[each].empty(); })) return axis;
  return last_where([&](std::size_t axis) {
    const bool is_outer = axis == 0 || shape.size() == 2;
    return is_outer && shape[axis] <= kMostUnnamedQuantities &&
           (shape.size() != 2 || 2 * shape[axis] <= shape[1 - axis]);
  });
}

}  // namespace

// The step is odd, or it might meet only some columns of an image.
Residuals::Residuals(const Head& head, const preview::Layout& layout)
    : sums_(1), position_step_(static_cast<std::size_t>(ceil_div(element_count(layout.shape), kMostPositions)) | 1U) {
  positions_.resize(ceil_div<std::size_t>(element_count(layout.shape), position_step_));
  const std::optional<std::size_t> axis = quantity_axis(head, layout);
  if (!axis) return;
  stride_ = element_count(axes_from(layout.shape, *axis + 1));
  sums_.resize(layout.shape[*axis]);
  for (std::size_t index = 0; index < sums_.size(); ++index) {
    sums_[index].name = layout.names[*axis].empty() ? "output " + std::to_string(index) : layout.names[*axis][index];
  }
}

// Multiples of the golden ratio fall evenly, and keep no step with the rows of an image.
void Residuals::Sums::keep(double truth, double prediction) {
  const std::uint64_t lot = count * 0x9E3779B97F4A7C15U;
  if (lot > highest_lot) return;
  points.push_back({lot, truth, prediction});
  if (points.size() <= kMostScatterPoints) return;
  highest_lot /= 2;
  std::erase_if(points, [&](const Point& point) { return point.lot > highest_lot; });
}

void Residuals::add(std::span<const double> truth, std::span<const double> prediction,
                    std::span<const double> last_state) {
  for (std::size_t first = 0; first < truth.size(); first += stride_) {
    Sums& sums = sums_[quantity_of(first)];
    for (std::size_t index = first; index < first + stride_; ++index) {
      if (std::isnan(truth[index])) continue;
      const double error = prediction[index] - truth[index];
      ++sums.count;
      sums.error += error;
      sums.squared_error += error * error;
      sums.keep(truth[index], prediction[index]);
      if (last_state.empty() || std::isnan(last_state[index])) continue;
      ++sums.last_count;
      sums.last_squared_error += (last_state[index] - truth[index]) * (last_state[index] - truth[index]);
    }
  }
  for (std::size_t place = 0; place < positions_.size(); ++place) {
    const double value = truth[place * position_step_];
    if (std::isnan(value)) continue;
    auto& [count, mean, spread] = positions_[place];
    const double gap = value - mean;
    mean += gap / ++count;
    spread += gap * (value - mean);
  }
}

std::vector<QuantityErrors> Residuals::quantities() const {
  // Each mean takes one degree of freedom, or with few samples it would seem a better prediction than it is.
  std::vector<Moments> pooled(sums_.size());
  for (std::size_t place = 0; place < positions_.size(); ++place) {
    Moments& total = pooled[quantity_of(place * position_step_)];
    total.count += std::max(positions_[place].count - 1, 0.0);
    total.spread += positions_[place].spread;
  }
  std::vector<QuantityErrors> quantities;
  for (std::size_t index = 0; index < sums_.size(); ++index) {
    const Sums& sums = sums_[index];
    if (sums.count == 0) continue;
    QuantityErrors& errors = quantities.emplace_back();
    errors.name = sums.name;
    errors.rmse = std::sqrt(sums.squared_error / static_cast<double>(sums.count));
    errors.bias = sums.error / static_cast<double>(sums.count);
    // A constant, or an autoencoder's own input, is nothing that a model could beat.
    if (pooled[index].spread > 0) errors.rmse_of_mean = std::sqrt(pooled[index].spread / pooled[index].count);
    if (const double last = std::sqrt(sums.last_squared_error / sums.last_count);
        last > 1e-4 * errors.rmse_of_mean.value_or(HUGE_VAL)) {
      errors.rmse_of_last_state = last;
    }
    for (const Point& point : sums.points) errors.points.emplace_back(point.truth, point.prediction);
  }
  return quantities;
}

}  // namespace tutti
