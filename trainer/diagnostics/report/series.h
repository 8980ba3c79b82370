#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace tutti {

// A curve of any length in bounded memory. When it is full, neighbours merge, and keep their extremes.
class Series {
 public:
  struct Point {
    std::int64_t first = 0;  // iterations
    std::int64_t last = 0;
    std::int64_t count = 0;
    double weight = 0;
    double sum = 0;
    double low = 0;
    double high = 0;

    [[nodiscard]] double mean() const { return sum / weight; }

    [[nodiscard]] Point joined(const Point& next) const {
      return {first,
              next.last,
              count + next.count,
              weight + next.weight,
              sum + next.sum,
              std::min(low, next.low),
              std::max(high, next.high)};
    }
  };

  // `most_points` is even.
  explicit Series(std::size_t most_points = 256) : most_points_(most_points) {}

  // Leaves out what is not finite.
  void add(std::int64_t iteration, double value, double weight = 1) {
    if (!std::isfinite(value * weight) || weight <= 0) return;
    latest_ = value;
    const Point point{iteration, iteration, 1, weight, value * weight, value, value};
    if (!points_.empty() && points_.back().count < span_) {
      points_.back() = points_.back().joined(point);
      return;
    }
    if (points_.size() == most_points_) halve();
    points_.push_back(point);
  }

  [[nodiscard]] const std::vector<Point>& points() const { return points_; }
  [[nodiscard]] double latest() const { return latest_; }

 private:
  void halve() {
    for (std::size_t i = 0; i < most_points_ / 2; ++i) points_[i] = points_[2 * i].joined(points_[2 * i + 1]);
    points_.resize(most_points_ / 2);
    span_ *= 2;
  }

  std::size_t most_points_;
  std::vector<Point> points_;
  std::int64_t span_ = 1;  // the values in each point but the last
  double latest_ = 0;
};

}  // namespace tutti
