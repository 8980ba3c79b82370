#include <array>
#include <cmath>

#include "runtime/base/text.h"
#include "trainer/diagnostics/preview/pictures.h"
#include "trainer/diagnostics/report/score_data.h"

namespace tutti::page {
namespace {

using preview::Panel;
using preview::Scale;

constexpr std::size_t kMostPlottedQuantities = 16;
constexpr std::size_t kMostPictureRows = 3;
constexpr double kTopLevel = 254;  // and one more for what is missing

Scale scale_of(std::initializer_list<const Panel*> panels) {
  Scale scale;
  for (const Panel* panel : panels) {
    for (const float value : panel->values) scale.include(value);
  }
  return scale;
}

// A byte for each value: a class's number, or a level of the scale.
Json picture_data(const Panel& panel, const Scale& scale) {
  constexpr std::array kKinds{"numbers", "lines", "plane", "colours"};
  std::string levels;
  for (const float value : panel.values) {
    const double level = scale.has_classes ? std::fmin(value, kTopLevel) : kTopLevel * scale.fraction(value);
    levels += static_cast<char>(std::lround(std::isfinite(value) ? level : kTopLevel + 1));
  }
  return {{"kind", scale.has_classes ? "classes" : kKinds.at(static_cast<std::size_t>(panel.kind))},
          {"caption", shortened(panel.caption)},
          {"width", panel.width},
          {"height", panel.height},
          {"low", scale.low},
          {"high", scale.high},
          {"levels", preview::base64(std::move(levels))}};
}

// Each line gets a panel, since lines may differ in their units.
std::vector<Panel> rows_of(const preview::Drawing& drawing) {
  if (drawing.panels.size() != 1 || drawing.panels[0].kind != Panel::Kind::lines) return drawing.panels;
  const Panel& all = drawing.panels[0];
  std::vector<Panel> lines(all.height, all);
  for (std::int64_t index = 0; Panel & line : lines) {
    line.height = 1;
    line.values.assign(all.values.begin() + index * all.width, all.values.begin() + (index + 1) * all.width);
    if (all.height > 1) line.caption = all.names.empty() ? fmt::format("output {}", index) : all.names[index];
    ++index;
  }
  return lines;
}

Json input_data(const Example& example, std::size_t row) {
  const std::vector<Panel>& panels = example.input.panels;
  if (panels.empty() || panels[0].kind == Panel::Kind::numbers) return nullptr;
  const Panel& panel = panels[row % panels.size()];
  return picture_data(panel, scale_of({&panel}));
}

Json row_data(const Panel& truth, const Panel& prediction, bool has_classes) {
  Scale shared = scale_of({&truth, &prediction});
  shared.has_classes = has_classes;
  Json row{{"truth", picture_data(truth, shared)}, {"prediction", picture_data(prediction, shared)}};
  if (has_classes) return row;
  Panel error = prediction;
  std::ranges::transform(prediction.values, truth.values, error.values.begin(), std::minus());
  const Scale errors = scale_of({&error});
  const double largest = std::max(-errors.low, errors.high);
  row["error"] = picture_data(error, {-largest, largest});
  return row;
}

Json example_data(const Example& example, OutputFacts::Kind kind, const std::vector<std::string>& classes) {
  Json data{{"place", shortened(example.place, 2 * kLongestName)}, {"error", example.error}};
  const std::vector<Panel> truth = rows_of(example.truth);
  const std::vector<Panel> prediction = rows_of(example.prediction);
  if (truth.empty()) return data;
  if (truth[0].kind == Panel::Kind::numbers) {
    data["input"] = input_data(example, 0);
    for (const auto& [key, panel] : {std::pair("truth", truth[0]), std::pair("prediction", prediction[0])}) {
      data[key] = panel.numbers;
      if (kind == OutputFacts::Kind::label) data[key] = shortened(classes.at(std::llround(panel.numbers[0])));
    }
    return data;
  }
  for (std::size_t row = 0; row < std::min(truth.size(), kMostPictureRows); ++row) {
    data["rows"].push_back(row_data(truth[row], prediction[row], kind == OutputFacts::Kind::mask));
    data["rows"].back()["input"] = input_data(example, row);
  }
  data["has_more_rows"] = truth.size() > kMostPictureRows;
  return data;
}

Json quantity_data(const QuantityErrors& errors, bool has_points) {
  Json data{{"name", shortened(errors.name)}, {"rmse", errors.rmse}, {"bias", errors.bias}};
  if (errors.rmse_of_mean) data["rmse_of_mean"] = *errors.rmse_of_mean;
  if (errors.rmse_of_last_state) data["rmse_of_last_state"] = *errors.rmse_of_last_state;
  // The residual, since a prediction would need all its digits.
  for (const auto& [truth, prediction] : std::span(errors.points).first(has_points ? errors.points.size() : 0)) {
    data["points"].push_back({rounded(truth, 7), rounded(prediction - truth, 4)});
  }
  return data;
}

}  // namespace

Json facts_of(const OutputFacts& output, const std::vector<std::string>& classes) {
  constexpr std::array kKinds{"values", "label", "labels", "mask"};
  Json data{{"kind", kKinds.at(static_cast<std::size_t>(output.kind))}, {"has_earlier_step", output.has_earlier_step}};
  data["error_name"] = output.errors_are_normalised ? "normalised RMSE" : "RMSE";
  data["quantities"] = data["worst"] = data["class_names"] = Json::array();
  for (const QuantityErrors& errors : output.quantities) {
    data["quantities"].push_back(quantity_data(errors, data["quantities"].size() < kMostPlottedQuantities));
  }
  for (const Example& example : output.worst) data["worst"].push_back(example_data(example, output.kind, classes));
  if (output.typical) data["typical"] = example_data(*output.typical, output.kind, classes);
  for (const std::string& name : classes) {
    if (output.kind != OutputFacts::Kind::mask || data["class_names"].size() == std::size_t{254}) break;
    data["class_names"].push_back(shortened(name));
  }
  return data;
}

}  // namespace tutti::page
