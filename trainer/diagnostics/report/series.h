#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

namespace tutti {

// A curve of any length in bounded memory. When it is full, neighbours merge, and keep their extremes. Points span
// equally many iterations, however unevenly the values came.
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

  explicit Series(std::size_t most_points = 256) : most_points_(most_points) {}

  // Leaves out what is not finite.
  void add(std::int64_t iteration, double value, double weight = 1) {
    if (!std::isfinite(value * weight) || weight <= 0) return;
    latest_ = value;
    const Point point{iteration, iteration, 1, weight, value * weight, value, value};
    append(point);
    while (points_.size() > most_points_) {
      span_ *= 2;
      for (const Point& each : std::exchange(points_, {})) append(each);
    }
  }

  // For an extreme that the latest value, being a mean, hides.
  void reach(double value) {
    if (points_.empty() || !std::isfinite(value)) return;
    points_.back().low = std::min(points_.back().low, value);
    points_.back().high = std::max(points_.back().high, value);
  }

  [[nodiscard]] const std::vector<Point>& points() const { return points_; }
  [[nodiscard]] double latest() const { return latest_; }

 private:
  void append(const Point& point) {
    if (span_ > 1 && !points_.empty() && (points_.back().last - 1) / span_ == (point.last - 1) / span_) {
      points_.back() = points_.back().joined(point);
    } else {
      points_.push_back(point);
    }
  }

  std::size_t most_points_;
  std::vector<Point> points_;
  std::int64_t span_ = 1;  // in iterations
  double latest_ = 0;
};

}  // namespace tutti
