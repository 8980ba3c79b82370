#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "trainer/diagnostics/report/series.h"

namespace tutti {

// The fields of `iteration` events that are averaged for each rank.
inline constexpr std::array<std::string_view, 7> kRankFields{"iteration_ms", "etl_ms",  "compute_ms", "sync_ms",
                                                             "wait_ms",      "samples", "sent_bytes"};

// Since the last change in the rank count.
struct RankHistory {
  std::int64_t rank = 0;
  std::string start;  // the `start` event of the latest job that trained, if it was found
  std::int64_t peak_memory_bytes = 0;
  std::array<double, kRankFields.size()> sums{};
  std::array<double, kRankFields.size()> counts{};  // of iterations
  // The most ETL and compute in one iteration, once its job had warmed up.
  double slowest_ms = 0;
  std::int64_t slowest_iteration = 0;
};

// What the metrics files say, in memory that does not grow with the run's length.
struct RunHistory {
  // The curves come from the lowest rank that has events, which is rank 0 unless its file is lost. One of several
  // losses has `loss/NAME`. Each score of a validation has `validation_NAME`, with its name as in train.metric.
  std::int64_t curve_rank = 0;
  std::map<std::string, Series> curves;

  std::string start;   // the latest `start` event
  std::string ending;  // the latest job's `status`, if it recorded an end
  std::int64_t iteration = 0;
  std::int64_t epoch = 0;
  std::int64_t jobs = 0;
  std::vector<std::int64_t> resumed_from;
  std::int64_t non_finite = 0;  // iterations that met NaN or infinity
  std::int64_t first_non_finite = 0;
  std::int64_t last_non_finite = 0;
  bool last_validation_is_finite = true;

  std::int64_t rank_count = 0;
  std::int64_t ranks_since = 0;  // the iteration after which the run has had this many
  std::vector<RankHistory> ranks;
  bool ranks_are_sampled = false;
  std::int64_t damaged_lines = 0;

  // None if there is no such curve.
  [[nodiscard]] std::span<const Series::Point> points(const std::string& curve) const;
  // The curve of all ranks' loss, unless they average too seldom for one.
  [[nodiscard]] std::string training_loss() const;
};

// Reads one rank's file whole, and the others' if they are within their part of 1 GiB, as thinned ones are. Of longer
// ones it reads 128 MiB in all or 256 KiB each. Rejects a folder without any. Of very many curves it keeps the first,
// and the wanted one.
RunHistory read_history(const std::filesystem::path& output, const std::string& wanted_curve);

}  // namespace tutti
