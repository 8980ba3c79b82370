#include "trainer/spec/loss_spec.h"

#include <algorithm>

#include "io/files/unicode.h"
#include "runtime/base/text.h"

namespace tutti {
namespace {

using ops::LossKind;

// Logs are written into lines of a fixed size.
constexpr std::size_t kLongestName = 64;

void allow_loss_keys(const Setting& loss, std::vector<std::string> keys) {
  keys.insert(keys.begin(), "type");
  keys.insert(keys.end(), {"output", "target", "weight", "sample_weight", "name"});
  loss.allow(keys);
}

ops::LossSettings read_settings(const Setting& loss) {
  loss.value().expand_scalar("type");
  allow_loss_keys(loss, {"label_smoothing", "class_weights", "ignore_class", "pos_weight", "delta", "smooth",
                         "include_background"});
  ops::LossSettings settings;
  settings.kind = loss.at("type").choice<LossKind>({{"cross_entropy", LossKind::cross_entropy},
                                                    {"binary_cross_entropy", LossKind::binary_cross_entropy},
                                                    {"mse", LossKind::mse},
                                                    {"mae", LossKind::mae},
                                                    {"huber", LossKind::huber},
                                                    {"dice", LossKind::dice}});
  if (settings.kind == LossKind::cross_entropy) {
    allow_loss_keys(loss, {"label_smoothing", "class_weights", "ignore_class"});
    settings.label_smoothing = loss.get("label_smoothing", "0").number(kZeroToOne);
    if (const auto weights = loss.find("class_weights")) {
      settings.class_weights = weights->numbers(kNotNegative);
      if (std::ranges::max(settings.class_weights) == 0) weights->complain("are all 0, so nothing would be learnt");
    }
  } else if (settings.kind == LossKind::binary_cross_entropy) {
    allow_loss_keys(loss, {"pos_weight"});
    settings.positive_weight = loss.get("pos_weight", "1").number(kPositive);
  } else if (settings.kind == LossKind::huber) {
    allow_loss_keys(loss, {"delta"});
    settings.huber_delta = loss.get("delta", "1").number(kPositive);
  } else if (settings.kind == LossKind::dice) {
    allow_loss_keys(loss, {"smooth", "include_background", "ignore_class"});
    settings.dice_smoothing = loss.get("smooth", "1e-5").number(kPositive);
    settings.dice_skips_background = !loss.get("include_background", "true").boolean();
  } else {
    allow_loss_keys(loss, {});
  }
  if (const auto ignored = loss.find("ignore_class")) settings.ignored_class = ignored->integer(-kLargestCount);
  return settings;
}

std::string read_field_name(const Setting& setting, const std::vector<std::string>& fields) {
  std::string name = setting.text();
  if (std::ranges::count(fields, name) == 0) {
    setting.complain(fmt::format("is '{}', but no field has that name. Did you mean '{}'? The fields are: {}", name,
                                 nearest(name, fields), join(fields)));
  }
  return name;
}

// Gives its place among the model's outputs.
std::size_t read_output(const Setting& loss, ModelSpec& model) {
  const std::optional<Setting> given = loss.find("output");
  const std::string layer = given ? given->text() : (model.file ? model.outputs[0].layer : model.layers.back().name);
  const Setting place = given.value_or(loss);
  // Its predictions are a dataset of that name.
  if ((given || loss.path() != "loss") && (layer == "." || layer.find('/') != std::string::npos)) {
    place.complain(fmt::format("takes the layer '{}', but an output's name cannot hold a slash; rename it", layer));
  }
  if (layer == "predictions" && !model.outputs.empty() && model.outputs[0].layer != layer) {
    place.complain(
        "is 'predictions', which is the first output's other name; rename the layer, or list its loss first");
  }
  const auto known = std::ranges::find(model.outputs, layer, &ModelSpec::Output::layer);
  if (known != model.outputs.end()) return known - model.outputs.begin();
  if (model.file) {
    std::vector<std::string> names(model.outputs.size());
    std::ranges::transform(model.outputs, names.begin(), &ModelSpec::Output::layer);
    place.complain(fmt::format("is '{}', but the model's outputs are: {}", layer, join(names)));
  }
  model.outputs.push_back({layer, fmt::format("{}: {}.output", place.value().where, loss.path())});
  return model.outputs.size() - 1;
}

LossSpec read_loss(const Setting& loss, ModelSpec& model) {
  LossSpec spec;
  spec.where = loss.value().where;
  spec.key = loss.path();
  spec.settings = read_settings(loss);
  spec.type = loss.at("type").text();
  spec.output = read_output(loss, model);
  const bool has_usual_target = !loss.find("target") && std::ranges::count(model.field_names, "target") > 0;
  spec.target_name = has_usual_target ? "target" : read_field_name(loss.at("target"), model.field_names);
  if (const auto weights = loss.find("sample_weight")) spec.weights_name = read_field_name(*weights, model.field_names);
  if (const auto weight = loss.find("weight")) spec.weight = weight->number(kNotNegative);
  return spec;
}

std::string name_of(const Setting& loss, const LossSpec& spec, const std::vector<LossSpec>& all,
                    const ModelSpec& model) {
  if (const auto name = loss.find("name")) return name->text();
  if (!loss.find("output") && model.outputs.size() == 1) return spec.type;
  const std::string& output = model.outputs[spec.output].layer;
  return std::ranges::count(all, spec.output, &LossSpec::output) == 1 ? output : output + "_" + spec.type;
}

}  // namespace

LossSpec LossSpec::without_target(std::size_t output) {
  LossSpec loss;
  loss.type = "captured";
  loss.settings.kind = LossKind::mse;  // which has no classes
  loss.output = output;
  return loss;
}

ops::LossSettings LossSpec::settings_for(const Shape& sample) const {
  ops::LossSettings result = settings;
  if (settings.kind == LossKind::dice && ops::class_count(concatenate({1}, sample)) == 1) {
    result.kind = LossKind::binary_dice;
  }
  return result;
}

std::vector<LossSpec> read_losses(const Setting& run, ModelSpec& model) {
  const bool is_list = run.find("losses").has_value();
  if (is_list && run.find("loss")) run.at("loss").complain("cannot stand beside losses; move it into that list");
  const Setting section = run.at(is_list ? "losses" : "loss");
  const std::vector<Setting> items = is_list ? section.items() : std::vector{section};
  if (items.empty() || items.size() > ops::kMostLosses) {
    section.complain(fmt::format("must list from 1 to {} losses", ops::kMostLosses));
  }
  std::vector<LossSpec> losses;
  losses.reserve(items.size());
  for (const Setting& item : items) losses.push_back(read_loss(item, model));
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::string name = name_of(items[i], losses[i], losses, model);
    if (std::ranges::count(losses, name, &LossSpec::name) > 0) {
      items[i].complain(fmt::format("is called '{}', as an earlier loss is; give it a `name` of its own", name));
    }
    if (name.size() > kLongestName || io::printable(name) != name) {
      items[i].complain(fmt::format("needs a printable `name` of at most {} bytes", kLongestName));
    }
    losses[i].name = name;
  }
  if (std::ranges::max(losses, {}, &LossSpec::weight).weight == 0) {
    section.complain("has no weight above 0, so nothing would be learnt");
  }
  return losses;
}

}  // namespace tutti
