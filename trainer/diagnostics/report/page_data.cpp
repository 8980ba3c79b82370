#include "trainer/diagnostics/report/page_data.h"

#include <array>
#include <ctime>

#include "runtime/base/text.h"

namespace tutti::page {
namespace {

std::string status_of(const ReportedRun& run) {
  const std::string& ending = run.history.ending;
  if (ending == "complete" || ending == "stopped_early" || ending == "interrupted") return ending;
  return run.is_running ? "running" : "unfinished";
}

std::string name_of(const std::filesystem::path& output) {
  const std::filesystem::path path = absolute(output).lexically_normal();
  return path.has_filename() ? path.filename() : path.parent_path().filename();
}

std::string time_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d at %H:%M %Z", localtime_r(&now, &parts))};
}

}  // namespace

std::string shortened(const std::string& text, std::size_t most) {
  return text.size() <= most ? text : text.substr(0, most) + "…";
}

double rounded(double value, int digits) { return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr); }

Json fields_of(const Json& source, Keys texts, Keys numbers) {
  Json fields = Json::object();
  for (const char* key : texts)
    fields[key] = source.contains(key) && source[key].is_string() ? shortened(source[key], kLongestText) : "";
  for (const char* key : numbers) {
    if (source.contains(key) && source[key].is_number()) fields[key] = source[key];
  }
  return fields;
}

Json curves_of(const RunHistory& history) {
  Json curves = Json::object();
  for (const auto& [name, series] : history.curves) {
    if (series.points().empty()) continue;
    Json& curve = curves[shortened(name)];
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

Json outline_of(const ReportedRun& run, const Yardstick& yardstick) {
  Json outline{{"name", name_of(run.output)},
               {"status", status_of(run)},
               {"iteration", run.history.iteration},
               {"training_loss", run.history.training_loss()}};
  if (const std::optional<Standing> standing = standing_of(run.history, yardstick)) {
    outline["lead"] = {{"curve", shortened(yardstick.curve)},
                       {"best", standing->best},
                       {"first", standing->first},
                       {"last", standing->last}};
  }
  return outline;
}

// Without a '<', no name can end the script element that holds it.
std::string for_script_element(Json data) {
  data["made"] = time_now();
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

}  // namespace tutti::page
