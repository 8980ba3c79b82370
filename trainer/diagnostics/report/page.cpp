#include "trainer/diagnostics/report/page.h"

#include <array>
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>

#include "runtime/base/text.h"
#include "trainer/diagnostics/report/page_files.h"
#include "trainer/diagnostics/report/scores.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Keys = std::initializer_list<const char*>;

constexpr std::size_t kLongestName = 200;
constexpr std::size_t kLongestText = 4000;
constexpr std::size_t kLongestRunFile = 256 << 10;
constexpr std::size_t kLongestJsonFile = 64 << 20;
constexpr std::size_t kMostRows = 300;

std::string shortened(const std::string& text, std::size_t most) {
  return text.size() <= most ? text : text.substr(0, most) + "…";
}

// Up to one byte more than `most`. Empty if there is no such file.
std::string start_of(const fs::path& path, std::size_t most) {
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(path, absent);
  std::string text(absent ? 0 : std::min<std::uintmax_t>(size, most + 1), '\0');
  text.resize(std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)).gcount());
  return text;
}

// More digits would only make the page larger.
double rounded(double value) { return std::strtod(fmt::format("{:.6g}", value).c_str(), nullptr); }

// The fields that have the right type, so that the scripts need not doubt them.
Json fields_of(const Json& source, Keys texts, Keys numbers) {
  Json fields = Json::object();
  for (const char* key : texts)
    fields[key] = source.contains(key) && source[key].is_string() ? shortened(source[key], kLongestText) : "";
  for (const char* key : numbers) {
    if (source.contains(key) && source[key].is_number()) fields[key] = source[key];
  }
  return fields;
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

// A point is [first iteration, last iteration, mean], and then the extremes if they differ.
Json curves_of(const RunHistory& history) {
  Json curves = Json::object();
  for (const auto& [name, series] : history.curves) {
    if (series.points().empty()) continue;
    Json& curve = curves[name];
    Series::Point all;
    for (const Series::Point& point : series.points()) {
      Json values = Json::array({point.first, point.last, rounded(point.mean())});
      if (point.low < point.high) values.insert(values.end(), {rounded(point.low), rounded(point.high)});
      curve["points"].push_back(std::move(values));
      all = all.joined(point);
    }
    curve["mean"] = all.mean();
    curve["latest"] = series.latest();
  }
  return curves;
}

Json ranks_of(const RunHistory& history) {
  Json ranks = Json::array();
  for (const RankHistory& rank : history.ranks) {
    Json row{{"rank", rank.rank}, {"host", start_fields(rank.start)["host"]}};
    if (rank.peak_memory_bytes > 0) row["peak_memory_bytes"] = rank.peak_memory_bytes;
    for (std::size_t i = 0; i < kRankFields.size(); ++i) {
      if (rank.counts[i] > 0)
        row[std::string(kRankFields[i])] = rounded(rank.sums[i] / static_cast<double>(rank.counts[i]));
    }
    ranks.push_back(std::move(row));
  }
  return ranks;
}

void add_classes(Json& scores, const Classification& classification) {
  const std::vector<ClassScores>& classes = classification.classes;
  const auto name = [&](std::int64_t index) { return shortened(classes[index].name, kLongestName); };
  const ClassDigest shown = digest(classification);
  scores["class_count"] = classes.size();
  scores["weakest"] = scores["confused"] = Json::array();
  for (const std::int64_t index : shown.weakest) {
    const ClassScores& one = classes[index];
    scores["weakest"].push_back({{"name", name(index)},
                                 {"support", one.support},
                                 {"precision", one.precision},
                                 {"recall", one.recall},
                                 {"f1", one.f1}});
  }
  for (const auto& [label, predicted, count] : shown.mistakes) {
    scores["confused"].push_back({{"label", name(label)},
                                  {"prediction", name(predicted)},
                                  {"count", count},
                                  {"support", classes[label].support}});
  }
  if (shown.matrix.empty()) return;
  Json& matrix = scores["matrix"];
  matrix["is_partial"] = shown.matrix_is_partial;
  for (const std::int64_t index : shown.matrix_classes)
    matrix["classes"].push_back({{"name", name(index)}, {"support", classes[index].support}});
  for (const auto& [label, predicted, count] : shown.matrix) matrix["cells"].push_back({label, predicted, count});
}

Json scores_of(const PageContent& content) {
  if (!content.evaluation)
    return content.why_not_evaluated.empty() ? Json() : Json{{"problem", content.why_not_evaluated}};
  const Evaluation& evaluation = *content.evaluation;
  Json scores{{"iteration", evaluation.iteration},
              {"data", shortened(first_few(evaluation.files), kLongestText)},
              {"samples", evaluation.samples},
              {"available_samples", evaluation.available_samples}};
  const auto add = [&](const char* key, std::optional<double> value) {
    if (value) scores[key] = *value;
  };
  add("loss", evaluation.loss);
  if (const auto& regression = evaluation.regression) {
    add("mse", regression->mse);
    add("mae", regression->mae);
    add("r2", regression->r2);
  }
  if (const auto& classification = evaluation.classification) {
    add("accuracy", classification->accuracy);
    add("macro_f1", classification->macro.f1);
    add_classes(scores, *classification);
  }
  return scores;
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

std::string status_of(const PageContent& content) {
  const std::string& ending = content.history.ending;
  if (ending == "complete" || ending == "stopped_early" || ending == "interrupted") return ending;
  return content.is_running ? "running" : "unfinished";
}

std::string name_of(const fs::path& output) {
  const fs::path path = fs::absolute(output).lexically_normal();
  return path.has_filename() ? path.filename() : path.parent_path().filename();
}

std::string time_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d at %H:%M %Z", localtime_r(&now, &parts))};
}

// Without a '<', no name can end the script element that holds it.
std::string for_script_element(const Json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', true, Json::error_handler_t::replace)) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  return text;
}

}  // namespace

Page make_page(const PageContent& content) {
  const RunHistory& history = content.history;
  Page page{std::string(kPageHtml), notes_on(history)};
  Json data{{"name", name_of(content.output)},
            {"made", time_now()},
            {"status", status_of(content)},
            {"start", start_fields(history.start)},
            {"iteration", history.iteration},
            {"epoch", history.epoch},
            {"jobs", history.jobs},
            {"resumed_from", history.resumed_from},
            {"non_finite", history.non_finite},
            {"first_non_finite", history.first_non_finite},
            {"last_validation_is_finite", history.last_validation_is_finite},
            {"curve_rank", history.curve_rank},
            {"rank_count", history.rank_count},
            {"ranks_since", history.ranks_since},
            {"ranks_are_sampled", history.ranks_are_sampled}};
  data["curves"] = curves_of(history);
  data["ranks"] = ranks_of(history);
  data["scores"] = scores_of(content);
  data["findings"] = findings_of(content.output, page.notes);
  data["profile"] = profile_of(content.output, page.notes);
  data["run_file"] = shortened(start_of(content.output / "run.yaml", kLongestRunFile), kLongestRunFile);
  data["notes"] = page.notes;

  constexpr std::string_view kSlot = "{{data}}";
  page.html.replace(page.html.find(kSlot), kSlot.size(), for_script_element(data));
  return page;
}

}  // namespace tutti
