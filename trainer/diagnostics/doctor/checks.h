#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <string_view>

#include "trainer/diagnostics/doctor/rules.h"

// The rules' own header. A check runs after those that could explain its symptom, and asks what they found.
namespace tutti::doctor {

// Below this share of the time, a loss is within what a healthy run on a shared machine shows.
inline constexpr double kNotableShare = 0.2;

class Diagnosis {
 public:
  explicit Diagnosis(const Measurements& measurements) : m(measurements) {}

  void add(Finding finding) { findings.push_back(std::move(finding)); }

  // Calls `examine` for each rank, and adds the finding of the one that loses most.
  void add_worst(const std::function<std::optional<Finding>(int rank)>& examine);

  [[nodiscard]] bool has(std::string_view check) const;
  [[nodiscard]] std::optional<double> measured_gain(const std::string& fix) const;
  [[nodiscard]] int ranks() const { return static_cast<int>(m.ranks.size()); }
  [[nodiscard]] std::int64_t share() const { return (m.batch_size + ranks() - 1) / ranks(); }
  [[nodiscard]] bool on_gpu() const { return !m.ranks[0].gpu.name.empty(); }

  // Whether threads wait for a CPU. Then each collective may cost a time slice, and any phase may look slow.
  [[nodiscard]] bool is_crowded() const { return !crowded.empty(); }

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

// setup_checks.cpp
void check_backend(Diagnosis& d);
void check_cudnn(Diagnosis& d);
void check_precision(Diagnosis& d);
void check_memory(Diagnosis& d);

// core_checks.cpp
void check_sharing(Diagnosis& d);
void check_threads(Diagnosis& d);
void check_contention(Diagnosis& d);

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
