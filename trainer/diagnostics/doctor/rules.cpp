#include <cmath>

#include "io/files/unicode.h"
#include "runtime/base/text.h"
#include "trainer/diagnostics/doctor/checks.h"

namespace tutti::doctor {
namespace {

double loss_of(const Finding& finding) { return finding.gain.value_or(finding.likely_gain); }

}  // namespace

std::optional<double> Diagnosis::measured_gain(const std::string& fix) const {
  const auto experiment = std::ranges::find(m.experiments, fix, &Experiment::fix);
  if (experiment == m.experiments.end() || !is_timed(m)) return std::nullopt;
  // It ran on cached data, and does nothing for the time that goes to loading.
  return gain_from((1 - loading_share) * (1 - experiment->before / experiment->after));
}

std::vector<int> Diagnosis::add_worst(const RankRule& rule) {
  std::optional<Finding> worst;
  std::vector<int> affected;
  for (const Rank& rank : m.ranks) {
    std::optional<Finding> finding = rule(*this, rank);
    if (!finding) continue;
    finding->rank = affected.emplace_back(number_of(rank));
    if (!worst || loss_of(*finding) > loss_of(*worst)) worst = std::move(finding);
  }
  if (!worst) return {};
  if (std::ssize(affected) == ranks()) {
    worst->rank.reset();
  } else if (affected.size() > 1) {
    std::vector<std::string> names(affected.size());
    std::ranges::transform(affected, names.begin(), [](int rank) { return std::to_string(rank); });
    worst->evidence += fmt::format(". This holds for ranks {}", first_few(names));
  }
  add(std::move(*worst));
  return affected;
}

bool Diagnosis::has(std::string_view check) const {
  return std::ranges::find(findings, check, &Finding::check) != findings.end();
}

std::string set_batch(const Measurements& m, std::int64_t batch_size) {
  return set(m.batch_is_per_rank ? fmt::format("data.batch_size_per_rank={}", batch_size / std::ssize(m.ranks))
                                 : fmt::format("data.batch_size={}", batch_size));
}

std::string size_text(double bytes) { return format_bytes(static_cast<std::size_t>(bytes)); }
std::string count_text(double count) {
  return count < 10 ? fmt::format("{:.2g}", count) : format_count(std::llround(count));
}

bool is_timed(const Measurements& m) {
  constexpr double kLeastSeconds = 2;
  return m.ranks[0].pace.seconds >= kLeastSeconds &&
         std::ranges::all_of(m.ranks, [](const RankMeasurements& rank) { return rank.pace.iteration > 0; });
}

Findings diagnose(const Measurements& m) {
  Diagnosis d(m);
  for (const auto check : {check_setup, check_cores, check_etl, check_architecture, check_fallback, check_straggler,
                           check_allocation, check_communication, check_batch_size}) {
    check(d);
  }
  for (Finding& finding : d.findings) {
    if (const std::optional<double> gain = d.measured_gain(finding.fix)) {
      finding.gain = gain;
      finding.gain_is_measured = true;
    }
  }
  std::ranges::stable_sort(d.findings, std::greater(), loss_of);
  return d.findings;
}

std::string describe(const Finding& finding) {
  std::string gain = "not estimated";
  if (finding.gain) {
    gain =
        *finding.gain < 1 ? percent(*finding.gain) + " faster" : fmt::format("{:.1f} times as fast", 1 + *finding.gain);
    gain = fmt::format("about {} ({})", gain, finding.gain_is_measured ? "measured" : "estimated");
  }
  return fmt::format("{}{}: {}.\n   fix:  {}\n   gain: {}", finding.check,
                     finding.rank ? fmt::format(", rank {}", *finding.rank) : "", io::printable(finding.evidence),
                     io::printable(finding.fix), gain);
}

}  // namespace tutti::doctor
