#include <cmath>
#include <set>

#include "io/files/same_file.h"
#include "io/files/unicode.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/diagnostics/report/frame.h"
#include "trainer/diagnostics/report/page.h"
#include "trainer/diagnostics/report/page_data.h"

namespace tutti {
namespace {

using Runs = std::vector<const ReportedRun*>;

constexpr std::size_t kMostChartedRuns = 10;
constexpr std::size_t kMostDifferences = 300;

std::string folder_of(const ReportedRun* run) { return io::printable(run->output.string()); }

// Empty for a captured loss.
std::string loss_types(const ReportedRun* run) {
  std::set<std::string> types;
  for (const auto& [key, value] : run->settings.entries()) {
    if (key == "loss" || key == "loss.type" || (key.starts_with("losses.") && key.ends_with(".type"))) {
      types.insert(value);
    }
  }
  return join(types, " and ");
}

void require_distinct_and_begun(const std::vector<ReportedRun>& runs) {
  for (const ReportedRun& run : runs) {
    if (run.history.iteration == 0) reject("'{}' has no iteration to compare yet", folder_of(&run));
    for (const ReportedRun& earlier : std::span(runs.data(), &run)) {
      if (io::same_file(earlier.output, run.output)) {
        reject("'{}' and '{}' are the same run", folder_of(&earlier), folder_of(&run));
      }
    }
  }
}

// The first run's choice that all can be measured by. Those that died before their first validation have no say.
Yardstick common_yardstick(const Runs& all) {
  Runs runs = all;
  std::erase_if(runs, [](const ReportedRun* run) { return run->history.points("validation_loss").empty(); });
  Yardstick loss{runs.empty() ? all[0]->history.training_loss() : "validation_loss", false};
  if (runs.empty()) runs = all;
  const auto odd_one = std::ranges::find_if(runs, [&](const ReportedRun* run) {
    return loss_types(run) != loss_types(runs[0]) && !loss_types(run).empty() && !loss_types(runs[0]).empty();
  });
  std::vector<Yardstick> candidates;
  for (const ReportedRun* run : runs) candidates.push_back(chosen_metric(run->settings));
  candidates.insert(candidates.end(), {loss, {"validation_accuracy", true}});
  for (const Yardstick& candidate : candidates) {
    const auto has_it = [&](const ReportedRun* run) { return !run->history.points(candidate.curve).empty(); };
    if ((candidate.curve != loss.curve || odd_one == runs.end()) && std::ranges::all_of(runs, has_it)) return candidate;
  }
  if (odd_one == runs.end()) return loss;
  reject("'{}' and '{}' cannot be compared: their losses are {} and {}, and the runs share no other metric",
         folder_of(runs[0]), folder_of(*odd_one), loss_types(runs[0]), loss_types(*odd_one));
}

std::vector<std::string> cautions(const Runs& runs, const Yardstick& yardstick) {
  const auto differ_in = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys, [&](const char* key) {
      return std::ranges::any_of(
          runs, [&](const ReportedRun* run) { return run->settings.under(key) != runs[0]->settings.under(key); });
    });
  };
  std::vector<std::string> notes;
  const bool draws_fraction = !runs[0]->settings.value("data.validation.fraction").empty();
  if (differ_in({"data.validation"}) || (draws_fraction && differ_in({"data.split_seed", "data.train"}))) {
    notes.emplace_back("the runs were not validated on the same samples");
  }
  if (differ_in({"loss", "losses"})) {
    notes.emplace_back("the runs' losses are set up differently, so their values may not compare");
  }
  if (!yardstick.curve.starts_with("validation_")) {
    notes.emplace_back("no run has been validated, so they are ranked by their lowest training loss");
  }
  return notes;
}

// In the order of the run files, with a value for each run.
page::Json differences(const Runs& runs) {
  std::vector<std::string> keys;
  std::map<std::string, std::vector<std::string>> values;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    for (const auto& [key, value] : runs[index]->settings.entries()) {
      if (values.try_emplace(key, runs.size()).second) keys.push_back(key);
      values[key][index] = value;
    }
  }
  std::erase_if(keys, [&](const std::string& key) {
    return key == "output" || std::ranges::count(values[key], values[key][0]) == std::ssize(runs);
  });
  // The layers of unlike models would bury the rest.
  std::ranges::stable_partition(keys, [](const std::string& key) { return !key.starts_with("model."); });
  page::Json rows = page::Json::array();
  for (const std::string& key : std::span(keys).first(std::min(keys.size(), kMostDifferences))) {
    for (std::string& value : values[key]) value = page::shortened(value);
    rows.push_back({{"key", page::shortened(key)}, {"values", values[key]}});
  }
  return {{"rows", rows}, {"count", keys.size()}};
}

}  // namespace

Page make_comparison(const std::vector<ReportedRun>& given) {
  require_distinct_and_begun(given);
  Runs runs;
  for (const ReportedRun& run : given) runs.push_back(&run);
  const Yardstick yardstick = common_yardstick(runs);
  Page made{{}, cautions(runs, yardstick), {}};
  std::ranges::stable_sort(runs, {}, [&](const ReportedRun* run) {
    const std::optional<Standing> standing = standing_of(run->history, yardstick);
    return !standing ? HUGE_VAL : (yardstick.is_higher_better ? -standing->best : standing->best);
  });

  page::Json data{{"curve", page::shortened(yardstick.curve)}, {"notes", made.notes}};
  data["differences"] = differences(runs);
  for (const ReportedRun* run : runs) {
    page::Json entry = page::outline_of(*run, yardstick);
    entry["folder"] = run->output.string();
    entry["curves"] = page::curves_of(run->history);
    for (auto&& [name, curve] : entry["curves"].items()) {
      if (data["runs"].size() >= kMostChartedRuns) curve.erase("points");
    }
    entry["findings"] = page::Json::array();
    for (const LearningFinding& finding : judge_curves(run->history)) entry["findings"].push_back(finding.title);
    data["runs"].push_back(std::move(entry));
  }
  made.html = page::framed(page::Subject::comparison, page::for_script_element(std::move(data)));
  return made;
}

}  // namespace tutti
