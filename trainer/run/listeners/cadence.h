#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>

namespace tutti {

// Which of a series of steps, counted from 1, get a line in a log. It goes by the step alone: a resumed job agrees
// with the one before, and a run that stops long before its planned end loses nothing.
class Cadence {
 public:
  Cadence() = default;
  explicit Cadence(std::int64_t every) : every_(every) {}

  // All of the first `dense` steps, rounded down to a power of two, and an eighth as many in each doubling after that.
  static Cadence thinning(std::int64_t dense) {
    Cadence cadence;
    cadence.dense_ = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::max<std::int64_t>(dense, 8)));
    return cadence;
  }

  // Of a rank's `iteration` events, unless log.metrics_every gives it. The curves come from rank 0, so its own does not
  // depend on the rank count.
  static Cadence of_metrics(std::optional<std::int64_t> every, int rank, int ranks) {
    constexpr std::int64_t kOfOneRank = 1 << 16;
    constexpr std::int64_t kOfAllRanks = 1 << 18;
    return every ? Cadence(*every) : thinning(rank == 0 ? kOfOneRank : std::min(kOfOneRank, kOfAllRanks / ranks));
  }

  [[nodiscard]] bool thins_out() const { return dense_ > 0; }

  [[nodiscard]] std::int64_t period_at(std::int64_t step) const {
    if (!thins_out() || step <= dense_) return every_;
    return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(step)) / (dense_ / 4);
  }

  [[nodiscard]] bool is_due(std::int64_t step) const { return step % period_at(step) == 0; }

  // Whether a step after `last`, up to `step`, was due.
  [[nodiscard]] bool has_come_since(std::int64_t last, std::int64_t step) const {
    return step - step % period_at(step) > last;
  }

 private:
  std::int64_t every_ = 1;
  std::int64_t dense_ = 0;
};

}  // namespace tutti
