#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/formats/yaml/setting.h"

namespace tutti {

// A score that validation works out from one of the model's outputs and a field.
struct MetricSpec {
  enum class Kind : std::uint8_t { rmse, mae, relative_l2, dice, iou, roc_auc };
  enum class ClassAxis : std::uint8_t { first, last, none };

  Kind kind = Kind::rmse;
  std::string name;
  std::string label;           // "run.yaml:20: metrics.1", for messages
  std::string output, target;  // empty if the losses are to tell

  // Of errors.
  std::string weights;
  std::vector<double> latitudes;
  std::int64_t latitude_axis = 0;
  std::optional<bool> by_variable;  // absent: wherever the variables are known
  bool by_lead_time = false;
  std::optional<std::int64_t> variable_axis;

  // Over classes.
  bool includes_background = true;
  std::optional<bool> is_exclusive;
  std::optional<ClassAxis> class_axis;  // of the output's samples

  static bool is_error(Kind kind) { return kind <= Kind::relative_l2; }
  [[nodiscard]] bool is_error() const { return is_error(kind); }
};

// What makes a validation the best.
struct ChosenMetric {
  std::string name = "loss";  // as in the `validation` event: "accuracy", "rmse/t2m", "coast/loss"
  bool is_maximised = false;

  [[nodiscard]] double gain(double value, double over) const { return is_maximised ? value - over : over - value; }
};

struct RunSpec;

// Whether more is better, for a type of metric, or for "loss", "accuracy" or "mean_iou".
bool is_maximised_type(std::string_view type);

// These need the spec's data, model and losses. The second also needs its metrics.
std::vector<MetricSpec> read_metrics(const Setting& run, const RunSpec& spec);
ChosenMetric read_chosen_metric(const Setting& train, const RunSpec& spec);

}  // namespace tutti
