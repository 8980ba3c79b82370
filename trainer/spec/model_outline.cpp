#include "trainer/spec/model_outline.h"

#include <fmt/core.h>

#include <algorithm>

namespace tutti {

bool ModelOutline::Step::is(std::initializer_list<std::string_view> kinds) const {
  return std::ranges::count(kinds, kind) > 0;
}

std::optional<Setting> ModelOutline::Step::option(const std::string& key) const {
  return options ? options->find(key) : std::nullopt;
}

bool ModelOutline::Step::takes_channels_first() const {
  return kind.starts_with("conv") || kind.find("_pool") != std::string::npos || kind == "upsample";
}

bool ModelOutline::Step::takes_time_first() const {
  return is(
      {"lstm", "gru", "attention", "position_embedding", "mask_padding", "embedding", "mean_over_time", "last_step"});
}

std::vector<std::int64_t> ModelOutline::Step::axes() const {
  const std::optional<Setting> given = option("axes");
  std::vector<std::int64_t> axes = given ? given->integers(-kLargestCount) : std::vector<std::int64_t>{};
  for (std::int64_t& axis : axes) axis += axis < 0 ? std::ssize(axes) : 0;
  return axes;
}

namespace {

// Whether the first layer has `from`, be it inside a sequence.
bool names_first_input(const Setting& layers) {
  const Setting first = layers.items().front();
  if (first.value().kind == Value::Kind::scalar) return false;
  const std::string& kind = first.value().children.front().key;
  const Setting options = first.at(kind);
  return options.find("from") ||
         ((kind == "sequential" || kind == "repeat") && names_first_input(options.at("layers")));
}

}  // namespace

ModelOutline::ModelOutline(const Setting& layers, const ModelSpec& spec) : spec_(spec) {
  if (!spec.file) add_layers(layers, "", names_first_input(layers) ? 0 : find(spec.first_input, ""));
  for (std::size_t i = 0; spec.file && i < spec.file->input_count; ++i) find(spec.file->fields[i].name, "");
}

// A scope is empty, or ends with a dot.
std::size_t ModelOutline::find(const std::string& name, std::string scope) {
  if (std::ranges::count(spec_.field_names, name) > 0) {
    const auto [field, is_new] = fields_.try_emplace(name, steps_.size());
    if (is_new) steps_.emplace_back();
    if (is_new) inputs_.push_back(name);
    return field->second;
  }
  while (!layers_.contains(scope + name) && !scope.empty()) {
    scope.pop_back();
    scope.resize(scope.rfind('.') + 1);
  }
  return layers_.contains(scope + name) ? layers_[scope + name] : 0;
}

std::size_t ModelOutline::add_layers(const Setting& list, const std::string& scope, std::size_t x) {
  for (std::size_t index = 0; const Setting& item : list.items()) {
    const bool is_bare = item.value().kind == Value::Kind::scalar;
    const std::string kind = is_bare ? item.value().text : item.value().children.front().key;
    const Step step{kind, item.find(kind)};
    const std::optional<Setting> own_name = step.option("name");
    const std::string name = scope + (own_name ? own_name->text() : std::to_string(index));
    std::vector<std::size_t> from;
    if (const auto sources = step.option("from")) {
      for (const Setting& source : sources->one_or_more()) from.push_back(find(source.text(), scope));
    }
    x = layers_[name] = add_layer(step, name, from.empty() ? std::vector{x} : from);
    ++index;
  }
  return x;
}

// Through a container, it follows the first branch that has layers.
std::size_t ModelOutline::add_layer(Step step, const std::string& name, const std::vector<std::size_t>& from) {
  const std::size_t x = from.front();
  if (const auto body = step.option("layers")) {
    const std::size_t last = add_layers(*body, name + (step.kind == "repeat" ? ".0." : "."), x);
    if (const auto shortcut = step.option("shortcut")) add_layers(*shortcut, name + ".shortcut.", x);
    return last;
  }
  if (const auto branches = step.option("branches")) {
    std::size_t last = x;
    for (std::size_t index = 0; const Setting& branch : branches->items()) {
      const std::size_t end = add_layers(branch, fmt::format("{}.{}.", name, index++), x);
      if (last == x) last = end;
    }
    return last;
  }
  for (const std::size_t source : from) {
    if (source != 0) steps_[source].readers.push_back(steps_.size());
  }
  step.previous = x;
  steps_.push_back(std::move(step));
  return steps_.size() - 1;
}

std::optional<std::int64_t> ModelOutline::axis_taken_by(std::size_t step) const {
  const Step& layer = steps_[step];
  if (step == 0 || layer.is({"flatten", "reshape"})) return std::nullopt;
  if (layer.takes_channels_first()) return 0;
  if (layer.takes_time_first() || layer.kind == "linear") return -1;
  const std::optional<std::int64_t> next = axis_taken_by(layer.next());
  const std::vector<std::int64_t> axes = layer.axes();
  if (!next || axes.empty()) return next;
  const std::int64_t index = *next < 0 ? std::ssize(axes) - 1 : *next;
  return index < std::ssize(axes) ? std::optional(axes[index]) : std::nullopt;
}

// A linear layer keeps the axes that it gets.
std::optional<std::int64_t> ModelOutline::axis_given_by(std::size_t step) const {
  const Step& layer = steps_[step];
  if (step == 0 || layer.is({"flatten", "reshape", "mean_over_time", "last_step"}) ||
      layer.kind.starts_with("global_")) {
    return std::nullopt;
  }
  if (layer.takes_channels_first()) return 0;
  if (layer.takes_time_first()) return -1;
  const std::optional<std::int64_t> earlier = axis_given_by(layer.previous);
  const std::vector<std::int64_t> axes = layer.axes();
  if (!earlier || axes.empty()) return earlier;
  return std::ranges::find(axes, *earlier < 0 ? std::ssize(axes) - 1 : *earlier) - axes.begin();
}

std::optional<std::int64_t> ModelOutline::input_axis(const std::string& field) const {
  return axis_taken_by(steps_[fields_.at(field)].next());
}

std::optional<std::int64_t> ModelOutline::output_axis(const std::string& layer) const {
  return axis_given_by(layers_.contains(layer) ? layers_.at(layer) : 0);
}

bool ModelOutline::has_axis_behind_reshape(const std::string& field) const {
  const Step& first = steps_[steps_[fields_.at(field)].next()];
  return first.kind == "reshape" && axis_taken_by(first.next());
}

void ModelOutline::find_padding_values(std::size_t step, std::optional<double>& value) const {
  for (const std::size_t reader : steps_[step].readers) {
    if (steps_[reader].is({"transpose", "reshape", "flatten"})) find_padding_values(reader, value);
    const std::optional<Setting> given =
        steps_[reader].is({"mask_padding"}) ? steps_[reader].option("value") : std::nullopt;
    if (!given) continue;
    const double number = given->number(kAnyNumber);
    if (value && *value != number) given->complain("differs from that of another mask_padding on the same field");
    value = number;
  }
}

std::optional<double> ModelOutline::padding_value(const std::string& field) const {
  std::optional<double> value;
  find_padding_values(fields_.at(field), value);
  return value;
}

}  // namespace tutti
