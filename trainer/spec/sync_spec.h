#pragma once

#include <cstdint>
#include <optional>

#include "io/formats/yaml/setting.h"
#include "runtime/base/dtype.h"

namespace tutti {

enum class Average : std::uint8_t { gradients, parameters };
enum class Compression : std::uint8_t { none, bf16, powersgd };

struct OuterOptimizer {
  double rate = 1;
  double momentum = 0;
};

struct SyncSpec {
  Average average = Average::gradients;
  std::int64_t every = 1;
  std::optional<double> max_share;  // for `every: auto`, until the period is chosen
  std::int64_t warmup = 0;
  Compression compression = Compression::none;
  std::int64_t factor_rank = 0;  // PowerSGD's
  std::optional<OuterOptimizer> outer;
  bool shard_optimizer = false;  // ZeRO stage 1
  bool overlap = true;
  bool shared_memory = true;

  // Local SGD: each iteration ends with an optimizer step on the rank's own gradients. Else, a period longer than 1 is
  // gradient accumulation.
  [[nodiscard]] bool steps_alone() const { return average == Average::parameters; }
  // An exact mean, and no more.
  [[nodiscard]] bool is_plain() const { return compression == Compression::none && !outer; }

  // Replicas then average the change in their parameters, and each keeps its own optimizer state.
  [[nodiscard]] bool averages_change() const { return average == Average::parameters && !is_plain(); }
};

SyncSpec read_sync(const Setting& sync, DType precision, bool skips_non_finite);

// Puts the chosen period in the place of `auto`.
void record_period(Value& sync, const std::string& every);

}  // namespace tutti
