#pragma once

#include <array>
#include <filesystem>
#include <map>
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
  std::array<std::int64_t, kRankFields.size()> counts{};
};

// What the metrics files say, in memory that does not grow with the run's length.
struct RunHistory {
  // The curves come from the lowest rank that has events, which is rank 0 unless its file is lost. One of several
  // losses has `loss/NAME` and `validation_loss/NAME`, with the name still in JSON's escapes.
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
  bool last_validation_is_finite = true;

  std::int64_t rank_count = 0;
  std::int64_t ranks_since = 0;  // the iteration after which the run has had this many
  std::vector<RankHistory> ranks;
  bool ranks_are_sampled = false;
  std::int64_t damaged_lines = 0;
};

// Reads one rank's file whole, and of the others at most 128 MiB in all or 256 KiB each. Rejects a folder without any.
RunHistory read_history(const std::filesystem::path& output);

}  // namespace tutti
