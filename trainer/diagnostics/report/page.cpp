#include "trainer/diagnostics/report/page.h"

#include <algorithm>
#include <fstream>

#include "runtime/base/text.h"
#include "trainer/diagnostics/report/frame.h"
#include "trainer/diagnostics/report/page_data.h"
#include "trainer/diagnostics/report/score_data.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using namespace page;

constexpr std::size_t kLongestRunFile = 256 << 10;
constexpr std::size_t kLongestJsonFile = 64 << 20;
constexpr std::size_t kMostRows = 300;

// Up to one byte more than `most`. Empty if there is no such file.
std::string start_of(const fs::path& path, std::size_t most) {
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(path, absent);
  std::string text(absent ? 0 : std::min<std::uintmax_t>(size, most + 1), '\0');
  text.resize(std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)).gcount());
  return text;
}

Json rows_of(const Json& source, const char* list, Keys texts, Keys numbers) {
  Json rows = Json::array();
  if (!source.contains(list) || !source[list].is_array()) return rows;
  for (const Json& row : source[list]) {
    if (row.is_object() && rows.size() < kMostRows) rows.push_back(fields_of(row, texts, numbers));
  }
  return rows;
}

// Null unless the file is there, and is an object with this list.
Json read_json(const fs::path& output, const char* name, const char* list, std::vector<std::string>& notes) {
  if (std::error_code absent; !fs::exists(output / name, absent)) return nullptr;
  Json json = Json::parse(start_of(output / name, kLongestJsonFile), nullptr, false);
  if (json.contains(list) && json[list].is_array()) return json;
  notes.push_back(fmt::format("{} cannot be read, and is left out", name));
  return nullptr;
}

Json findings_of(const fs::path& output, std::vector<std::string>& notes) {
  const Json file = read_json(output, "findings.json", "findings", notes);
  return file.is_null() ? Json() : rows_of(file, "findings", {"check", "evidence", "fix"}, {"rank", "gain"});
}

Json profile_of(const fs::path& output, std::vector<std::string>& notes) {
  const Json file = read_json(output, "profile/ops.json", "ops", notes);
  if (file.is_null()) return nullptr;
  Json profile = fields_of(file, {}, {"iterations", "coverage", "peak_gflops", "peak_gb_per_s"});
  for (const char* list : {"ops", "layers"}) {
    profile[list] = rows_of(file, list, {"op", "layer", "kind", "pass", "slow_path"},
                            {"calls", "total_ms", "mean_ms", "share", "gflops", "gb_per_s", "of_peak"});
  }
  profile["left_out"] = file["ops"].size() - profile["ops"].size();
  return profile;
}

Json start_fields(const std::string& event) {
  return fields_of(Json::parse(event, nullptr, false), {"version", "host", "backend", "gpu", "vector_level"},
                   {"ranks", "nodes", "threads", "planned_iterations", "train_samples", "batch_size", "parameters"});
}

Json ranks_of(const RunHistory& history) {
  Json ranks = Json::array();
  for (const RankHistory& rank : history.ranks) {
    Json row{{"rank", rank.rank}, {"host", start_fields(rank.start)["host"]}};
    if (rank.peak_memory_bytes > 0) row["peak_memory_bytes"] = rank.peak_memory_bytes;
    if (rank.slowest_iteration > 0) row["slowest"] = {rounded(rank.slowest_ms), rank.slowest_iteration};
    for (std::size_t i = 0; i < kRankFields.size(); ++i) {
      if (rank.counts[i] > 0) row[std::string(kRankFields[i])] = rounded(rank.sums[i] / rank.counts[i]);
    }
    ranks.push_back(std::move(row));
  }
  return ranks;
}

std::vector<std::string> notes_on(const RunHistory& history) {
  std::vector<std::string> notes;
  if (history.iteration == 0) {
    notes.emplace_back("the metrics hold no iteration yet");
  } else if (!history.ranks.empty() && std::ssize(history.ranks) < history.rank_count) {
    notes.push_back(fmt::format("the metrics of {} of the {} ranks are missing",
                                format_count(history.rank_count - std::ssize(history.ranks)),
                                format_count(history.rank_count)));
  }
  if (history.curve_rank > 0)
    notes.push_back(fmt::format("the curves are rank {}'s, and lack the validation results, which only rank 0 records",
                                history.curve_rank));
  if (history.damaged_lines > 0)
    notes.push_back(
        fmt::format("damaged lines in the metrics, which are left out: {}", format_count(history.damaged_lines)));
  return notes;
}

}  // namespace

Page make_page(const PageContent& content) {
  const RunHistory& history = content.run.history;
  const fs::path& output = content.run.output;
  Page made{{}, notes_on(history), judge_curves(history)};
  if (content.scores) std::ranges::move(judge_scores(*content.scores), std::back_inserter(made.findings));
  Json data = outline_of(content.run, chosen_metric(content.run.settings));
  data.update({{"start", start_fields(history.start)},
               {"epoch", history.epoch},
               {"jobs", history.jobs},
               {"resumed_from", history.resumed_from},
               {"non_finite", history.non_finite},
               {"first_non_finite", history.first_non_finite},
               {"last_validation_is_finite", history.last_validation_is_finite},
               {"curve_rank", history.curve_rank},
               {"rank_count", history.rank_count},
               {"ranks_since", history.ranks_since},
               {"ranks_are_sampled", history.ranks_are_sampled}});
  data["curves"] = curves_of(history);
  data["ranks"] = ranks_of(history);
  if (content.scores) data["scores"] = scores_of(*content.scores);
  if (!content.why_not_evaluated.empty()) data["scores"] = {{"problem", content.why_not_evaluated}};
  data["learning_findings"] = Json::array();
  for (const auto& [title, evidence, advice] : made.findings) {
    data["learning_findings"].push_back(
        {{"title", shortened(title)}, {"evidence", shortened(evidence, kLongestText)}, {"advice", advice}});
  }
  data["findings"] = findings_of(output, made.notes);
  data["profile"] = profile_of(output, made.notes);
  data["run_file"] = shortened(start_of(output / "run.yaml", kLongestRunFile), kLongestRunFile);
  data["notes"] = made.notes;
  made.html = framed(Subject::run, for_script_element(std::move(data)));
  return made;
}

}  // namespace tutti
