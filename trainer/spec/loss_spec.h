#pragma once

#include "io/formats/yaml/setting.h"
#include "runtime/ops/loss.h"
#include "trainer/model/model_spec.h"

namespace tutti {

// One term of what training minimises.
struct LossSpec {
  std::string name;  // in logs
  std::string type;
  std::string where, key;  // "run.yaml:20" and "losses.1", for messages
  ops::LossSettings settings;
  double weight = 1;
  std::size_t output = 0;  // among the model's
  std::string target_name, weights_name;
  // Among the data's fields.
  std::size_t target = 0;
  std::optional<std::size_t> weights;

  // A captured loss, which is itself an output. It also stands in for the loss of an output that has none.
  static LossSpec without_target(std::size_t output);
  [[nodiscard]] bool has_target() const { return !target_name.empty(); }

  // Whether its exponential is a perplexity.
  [[nodiscard]] bool is_log_likelihood() const {
    return settings.kind == ops::LossKind::cross_entropy && settings.label_smoothing == 0 &&
           settings.class_weights.empty() && !weights;
  }
  // The settings for an output of this shape: dice over a single channel is of a yes or no.
  [[nodiscard]] ops::LossSettings settings_for(const Shape& sample) const;
};

// From `loss` or `losses`. Lists the outputs that they name in `model`, and leaves the fields' places to read_fields.
std::vector<LossSpec> read_losses(const Setting& run, ModelSpec& model);

}  // namespace tutti
