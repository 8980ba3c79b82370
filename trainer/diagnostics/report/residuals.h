#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trainer/diagnostics/preview/panels.h"
#include "trainer/infer/head.h"

namespace tutti {

// One predicted quantity's errors in the files' units, beside those of two predictions that need no model.
struct QuantityErrors {
  std::string name;  // empty for an output that is all one quantity
  double rmse = 0;
  double bias = 0;
  std::optional<double> rmse_of_mean;  // of each position's own mean over the samples
  std::optional<double> rmse_of_last_state;
  std::vector<std::pair<double, double>> points;  // true and predicted, evenly spread over all
};

// Adds up the samples of a regression, in memory that does not grow with their number.
class Residuals {
 public:
  Residuals(const Head& head, const preview::Layout& layout);

  // NaN is missing. `last_state` may be empty.
  void add(std::span<const double> truth, std::span<const double> prediction, std::span<const double> last_state);

  [[nodiscard]] std::vector<QuantityErrors> quantities() const;

 private:
  struct Point {
    std::uint64_t lot;
    double truth, prediction;
  };
  struct Sums {
    std::string name;
    std::uint64_t count = 0;
    double error = 0, squared_error = 0;
    double last_count = 0, last_squared_error = 0;
    std::vector<Point> points;
    std::uint64_t highest_lot = ~std::uint64_t{0};

    void keep(double truth, double prediction);
  };
  struct Moments {
    double count = 0, mean = 0, spread = 0;
  };

  [[nodiscard]] std::size_t quantity_of(std::size_t index) const {
    return sums_.size() > 1 ? index / stride_ % sums_.size() : 0;
  }

  std::size_t stride_ = 1;
  std::vector<Sums> sums_;
  std::size_t position_step_;
  std::vector<Moments> positions_;  // every position_step_-th
};

}  // namespace tutti
