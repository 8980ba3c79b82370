#include "trainer/spec/metric_spec.h"

#include <algorithm>
#include <set>

#include "io/files/unicode.h"
#include "runtime/base/error.h"
#include "trainer/spec/run_spec.h"

namespace tutti {
namespace {

std::string first_part(const std::string& name) { return name.substr(0, name.find('/')); }

std::vector<std::pair<std::string, MetricSpec::Kind>> metric_kinds() {
  using enum MetricSpec::Kind;
  return {{"rmse", rmse}, {"mae", mae}, {"relative_l2", relative_l2},
          {"dice", dice}, {"iou", iou}, {"roc_auc", roc_auc}};
}

void read_error_options(const Setting& setting, MetricSpec& metric) {
  setting.allow({"type", "name", "output", "target", "by", "variable_axis", "weights", "latitudes", "latitude_axis"});
  if (const auto by = setting.find("by")) {
    metric.by_variable = false;
    for (const Setting& each : by->value().kind == Value::Kind::list ? by->items() : std::vector{*by}) {
      if (each.choice<bool>({{"variable", true}, {"lead_time", false}})) {
        metric.by_variable = true;
      } else {
        metric.by_lead_time = true;
      }
    }
  }
  if (const auto axis = setting.find("variable_axis")) metric.variable_axis = axis->integer(-kLargestCount);
  if (const auto weights = setting.find("weights")) metric.weights = weights->text();
  if (const auto latitudes = setting.find("latitudes")) {
    metric.latitudes = latitudes->numbers({-90, 90, true, true, "in degrees, from -90 to 90"});
    metric.latitude_axis = setting.get("latitude_axis", "-2").integer(-kLargestCount);
  } else if (const auto axis = setting.find("latitude_axis")) {
    axis->complain("needs 'latitudes'");
  }
}

MetricSpec read_metric(const Setting& setting) {
  using enum MetricSpec::Kind;
  setting.value().expand_scalar("type");
  setting.allow({"type", "name", "output", "target", "by", "variable_axis", "weights", "latitudes", "latitude_axis",
                 "include_background", "exclusive", "class_axis"});
  MetricSpec metric;
  const Setting type = setting.at("type");
  metric.kind = type.choice(metric_kinds());
  metric.name = setting.find("name").value_or(type).text();
  metric.label = fmt::format("{}: {}", setting.value().where, setting.path());
  if (const auto output = setting.find("output")) metric.output = output->text();
  if (const auto target = setting.find("target")) metric.target = target->text();
  if (metric.is_error()) {
    read_error_options(setting, metric);
    return metric;
  }
  if (metric.kind == roc_auc) {
    setting.allow({"type", "name", "output", "target", "class_axis", "exclusive"});
  } else {
    setting.allow({"type", "name", "output", "target", "class_axis", "exclusive", "include_background"});
    metric.includes_background = setting.get("include_background", "true").boolean();
  }
  if (const auto exclusive = setting.find("exclusive")) metric.is_exclusive = exclusive->boolean();
  if (const auto axis = setting.find("class_axis")) {
    using Axis = MetricSpec::ClassAxis;
    metric.class_axis = axis->choice<Axis>({{"0", Axis::first}, {"-1", Axis::last}, {"none", Axis::none}});
  }
  return metric;
}

}  // namespace

bool is_maximised_type(std::string_view type) {
  for (const auto& [name, kind] : metric_kinds()) {
    if (name == type) return !MetricSpec::is_error(kind);
  }
  return type == "accuracy" || type == "mean_iou";
}

// Sets, metrics and their parts share one list of names, in which a slash joins them.
std::vector<MetricSpec> read_metrics(const Setting& run, const RunSpec& spec) {
  constexpr std::size_t kLongestName = 64;
  std::set<std::string> taken{"loss", "accuracy", "perplexity", "mean_iou"};
  for (const io::FileGraph::Named& term : spec.model.captured_metrics()) {
    if (first_part(term.name) == "loss" || term.name == "accuracy" || term.name == "perplexity" ||
        term.name == "mean_iou")
      reject("'{}' has a metric '{}', which is a name of Tutti's own. Capture it under another", spec.model.file->path,
             term.name);
    taken.insert(first_part(term.name));
  }
  const auto take = [&](const Setting& setting, const std::string& name) {
    if (name.empty() || name.size() > kLongestName || name.find('/') != std::string::npos ||
        io::printable(name) != name)
      setting.complain(fmt::format("needs a printable name of up to {} bytes, without a slash", kLongestName));
    if (!taken.insert(name).second)
      setting.complain(
          fmt::format("is called '{}', as is another metric or validation set. Give it another name", name));
  };
  if (const auto sets = run.at("data").find("extra_validation")) {
    for (const Setting& set : sets->entries("{coast: coast.h5}")) take(set, set.value().key);
  }
  std::vector<MetricSpec> metrics;
  const auto list = run.find("metrics");
  if (!list) return metrics;
  for (const Setting& item : list->items()) {
    if (!spec.data.validation) list->complain("needs data.validation");
    take(item, metrics.emplace_back(read_metric(item)).name);
  }
  return metrics;
}

ChosenMetric read_chosen_metric(const Setting& train, const RunSpec& spec) {
  // Whether more is better. Only the user knows that of a captured metric.
  std::vector<std::pair<std::string, std::optional<bool>>> known;
  for (const char* name : {"loss", "accuracy", "mean_iou"}) known.emplace_back(name, is_maximised_type(name));
  for (const MetricSpec& metric : spec.metrics) known.emplace_back(metric.name, !metric.is_error());
  for (const io::FileGraph::Named& term : spec.model.captured_metrics()) known.emplace_back(term.name, std::nullopt);

  const Setting setting = train.get("metric", "loss");
  std::string name = setting.value().text;
  for (const auto& [set, files] : spec.data.extra_validation) {
    if (setting.value().text.starts_with(set + "/")) name.erase(0, set.size() + 1);
  }
  const auto found = std::ranges::find_if(
      known, [&](const auto& each) { return each.first == name || each.first == first_part(name); });
  std::optional<bool> is_maximised = found != known.end() ? found->second : setting.choice(known);
  const auto has_accuracy = [](const LossSpec& loss) { return loss.settings.has_accuracy(); };
  if ((name == "accuracy" || name == "mean_iou") && std::ranges::none_of(spec.losses, has_accuracy))
    setting.complain("needs a loss over classes; use loss");

  if (const auto goal = train.find("goal")) {
    const bool given = goal->choice<bool>({{"min", false}, {"max", true}});
    if (is_maximised.value_or(given) != given) goal->complain(fmt::format("would keep the worst {}; remove it", name));
    is_maximised = given;
  }
  if (!is_maximised) setting.complain("is a captured metric, so say which way is better: set train.goal to min or max");
  return {setting.value().text, *is_maximised};
}

}  // namespace tutti
