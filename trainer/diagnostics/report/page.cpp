#include "trainer/diagnostics/report/page.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>

#include "runtime/base/text.h"
#include "trainer/diagnostics/report/page_files.h"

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
constexpr std::size_t kMostClassRows = 50;
constexpr std::size_t kMostClassesShownWhole = 1000;
constexpr std::size_t kConfusedClasses = 24;
constexpr std::size_t kMostCells = 20'000;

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
    const Json unescaped = Json::parse('"' + name + '"', nullptr, false);
    Json& curve = curves[shortened(unescaped.is_string() ? unescaped.get<std::string>() : name, kLongestName)];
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

struct Cell {
  std::size_t label, predicted;
  std::int64_t count;
};

// Of the confusion matrix, which comes whole or as a list: those above 0, the largest first.
std::vector<Cell> cells_of(Json& scores) {
  std::vector<Cell> cells;
  for (const Json& cell : scores["confusion_cells"]) cells.push_back({cell[0], cell[1], cell[2]});
  const Json& matrix = scores["confusion_matrix"];
  for (std::size_t label = 0; label < matrix.size(); ++label) {
    for (std::size_t predicted = 0; predicted < matrix.size(); ++predicted) {
      if (const std::int64_t count = matrix[label][predicted]; count > 0) cells.push_back({label, predicted, count});
    }
  }
  std::ranges::stable_sort(cells, std::greater(), &Cell::count);
  return cells;
}

// Of all classes, or else of the most confused. If there are too many cells, the smallest mistakes are left out.
Json matrix_of(const Json& classes, std::vector<Cell> cells) {
  std::map<std::size_t, std::size_t> places;
  if (classes.size() <= kMostClassesShownWhole) {
    for (std::size_t index = 0; index < classes.size(); ++index) places[index] = 0;
  } else {
    for (const auto& [label, predicted, count] : cells) {
      if (label != predicted && places.size() < kConfusedClasses) places.insert({{label, 0}, {predicted, 0}});
    }
  }
  std::erase_if(cells,
                [&](const Cell& cell) { return !places.contains(cell.label) || !places.contains(cell.predicted); });
  if (cells.empty()) return nullptr;
  Json matrix{{"is_partial", cells.size() > kMostCells}};
  for (auto& [index, place] : places) {
    place = matrix["classes"].size();
    matrix["classes"].push_back(fields_of(classes[index], {"name"}, {"support"}));
  }
  std::ranges::stable_partition(cells, [](const Cell& cell) { return cell.label == cell.predicted; });
  cells.resize(std::min(cells.size(), kMostCells));
  for (const auto& [label, predicted, count] : cells)
    matrix["cells"].push_back({places[label], places[predicted], count});
  return matrix;
}

// What a page has room for of one loss's scores, with any number of classes.
Json digest(Json& scores) {
  Json shown = fields_of(scores, {}, {"loss", "accuracy", "mse", "mae", "r2"});
  Json& classes = scores["classes"];
  if (classes.is_null()) return shown;
  for (Json& each : classes) each["name"] = shortened(each["name"], kLongestName);
  const std::vector<Cell> cells = cells_of(scores);
  shown["macro_f1"] = scores["macro"]["f1"];
  shown["class_count"] = classes.size();
  shown["matrix"] = matrix_of(classes, cells);
  shown["weakest"] = shown["confused"] = Json::array();
  for (const auto& [label, predicted, count] : cells) {
    if (label == predicted || shown["confused"].size() == kMostClassRows) continue;
    shown["confused"].push_back({{"label", classes[label]["name"]},
                                 {"prediction", classes[predicted]["name"]},
                                 {"count", count},
                                 {"support", classes[label]["support"]}});
  }
  std::ranges::stable_sort(classes.get_ref<Json::array_t&>(), {}, [](const Json& each) {
    return std::pair<double, double>(each["f1"], -each["support"].get<double>());
  });
  for (const Json& each : classes) {
    if (each["support"] > 0 && shown["weakest"].size() < kMostClassRows) shown["weakest"].push_back(each);
  }
  return shown;
}

Json scores_of(const PageContent& content) {
  if (content.evaluation.empty())
    return content.why_not_evaluated.empty() ? Json() : Json{{"problem", content.why_not_evaluated}};
  Json evaluation = Json::parse(content.evaluation);
  Json scores = digest(evaluation);
  scores.update(fields_of(evaluation, {}, {"iteration", "samples"}));
  scores["available_samples"] = content.available_samples;
  scores["data"] = shortened(first_few(evaluation["data"]), kLongestText);
  scores["losses"] = Json::object();
  for (const auto& [name, of_loss] : evaluation["losses"].items()) scores["losses"][name] = digest(of_loss);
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
