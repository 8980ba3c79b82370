#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "trainer/diagnostics/doctor/rules.h"

// The rules' own header. A check runs after those that could explain its symptom, and asks what they found.
namespace tutti::doctor {

// Below this share of the time, a loss is within what a healthy run on a shared machine shows.
inline constexpr double kNotableShare = 0.2;

using Rank = RankMeasurements;

class Diagnosis {
 public:
  explicit Diagnosis(const Measurements& measurements) : m(measurements) {}

  void add(Finding finding) { findings.push_back(std::move(finding)); }

  // Tries the rule on each rank, and adds the finding of the one that loses most. Gives all ranks that have one.
  using RankRule = std::function<std::optional<Finding>(const Diagnosis& d, const Rank& rank)>;
  std::vector<int> add_worst(const RankRule& rule);

  [[nodiscard]] bool has(std::string_view check) const;
  [[nodiscard]] std::optional<double> measured_gain(const std::string& fix) const;
  [[nodiscard]] int ranks() const { return static_cast<int>(m.ranks.size()); }
  [[nodiscard]] int number_of(const Rank& rank) const { return static_cast<int>(&rank - m.ranks.data()); }
  [[nodiscard]] std::int64_t local_batch() const { return (m.batch_size + ranks() - 1) / ranks(); }
  [[nodiscard]] bool on_gpu() const { return !m.ranks[0].gpu.name.empty(); }

  // Whether threads wait for a CPU. Then each collective may cost a time slice, and any phase may look slow.
  [[nodiscard]] bool is_crowded() const { return !crowded.empty(); }
  [[nodiscard]] bool is_crowded(const Rank& rank) const { return std::ranges::count(crowded, number_of(rank)) > 0; }
  [[nodiscard]] bool is_starved(const Rank& rank) const { return std::ranges::count(starved, number_of(rank)) > 0; }

  const Measurements& m;
  Findings findings;
  std::vector<int> crowded;  // ranks
  std::vector<int> starved;  // ranks whose loader cannot keep up
  double loading_share = 0;  // of the time, lost to that
};

// The gain from no longer losing this share of the time.
inline double gain_from(double share) { return 1 / (1 - std::clamp(share, 0.0, 0.999)) - 1; }

inline std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }
inline std::string milliseconds(double seconds) {
  return fmt::format("{:.{}f} ms", 1000 * seconds, seconds < 1e-3 ? 3 : 1);
}
inline std::string plural(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}
inline std::string set(std::string_view assignment) { return fmt::format("{}{}", kSetFlag, assignment); }
std::string set_batch(const Measurements& m, std::int64_t batch_size);
std::string size_text(double bytes);
std::string count_text(double count);

// setup_checks.cpp and core_checks.cpp
void check_setup(Diagnosis& d);
void check_cores(Diagnosis& d);

// model_checks.cpp
void check_architecture(Diagnosis& d);
void check_fallback(Diagnosis& d);
void check_batch_size(Diagnosis& d);

// wait_checks.cpp
void check_etl(Diagnosis& d);
void check_allocation(Diagnosis& d);

// sync_checks.cpp
void check_straggler(Diagnosis& d);
void check_communication(Diagnosis& d);

}  // namespace tutti::doctor
