#pragma once

#include <cstdint>

#include "trainer/document/setting.h"

namespace tutti {

struct Schedule {
  enum class Kind : std::uint8_t { constant, step, linear, cosine };

  Kind kind = Kind::constant;
  double peak = 0;
  double floor = 0;
  std::int64_t warmup = 0;
  std::int64_t step_size = 1;
  double gamma = 1;

  // For optimizer step `step`, from 0, of the run's `steps`.
  [[nodiscard]] double learning_rate(std::int64_t step, std::int64_t steps) const;
};

Schedule read_schedule(const Setting& setting, double learning_rate);

}  // namespace tutti
