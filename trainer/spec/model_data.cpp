#include "trainer/spec/model_data.h"

#include <span>

namespace tutti {
namespace {

struct PlainLayer {
  std::string kind;
  std::optional<Setting> options;

  [[nodiscard]] bool is(std::initializer_list<std::string_view> kinds) const {
    return std::ranges::count(kinds, kind) > 0;
  }
  [[nodiscard]] std::optional<Setting> option(const std::string& key) const {
    return options ? options->find(key) : std::nullopt;
  }

  [[nodiscard]] bool takes_channels_first() const {
    return kind.starts_with("conv") || kind.find("_pool") != std::string::npos || kind == "upsample";
  }
  [[nodiscard]] bool takes_time_first() const {
    return is(
        {"lstm", "gru", "attention", "position_embedding", "mask_padding", "embedding", "mean_over_time", "last_step"});
  }
  [[nodiscard]] std::vector<std::int64_t> axes() const {
    const std::optional<Setting> given = option("axes");
    std::vector<std::int64_t> axes = given ? given->integers(-kLargestCount) : std::vector<std::int64_t>{};
    for (std::int64_t& axis : axes) axis += axis < 0 ? std::ssize(axes) : 0;
    return axes;
  }
};

// The layers on one way through the model, without the containers.
void collect_path(const Setting& list, std::vector<PlainLayer>& path) {
  for (const Setting& item : list.items()) {
    const bool is_bare = item.value().kind == Value::Kind::scalar;
    const std::string kind = is_bare ? item.value().text : item.value().children.front().key;
    const PlainLayer layer{kind, item.find(kind)};
    if (const auto body = layer.option("layers")) {
      collect_path(*body, path);
    } else if (const auto branches = layer.option("branches")) {
      const std::size_t before = path.size();
      for (const Setting& branch : branches->items()) {
        if (path.size() == before) collect_path(branch, path);
      }
    } else {
      path.push_back(layer);
    }
  }
}

// The axis of the first layer's input that the layers take for channels or features, if they tell.
std::optional<std::int64_t> input_axis(std::span<const PlainLayer> path) {
  if (path.empty() || path.front().is({"flatten", "reshape"})) return std::nullopt;
  const PlainLayer& first = path.front();
  if (first.takes_channels_first()) return 0;
  if (first.takes_time_first() || first.kind == "linear") return -1;
  const std::optional<std::int64_t> next = input_axis(path.subspan(1));
  const std::vector<std::int64_t> axes = first.axes();
  if (!next || axes.empty()) return next;
  const std::int64_t index = *next < 0 ? std::ssize(axes) - 1 : *next;
  return index < std::ssize(axes) ? std::optional(axes[index]) : std::nullopt;
}

// The same for the last layer's output. A linear layer keeps the axes that it gets.
std::optional<std::int64_t> output_axis(std::span<const PlainLayer> path) {
  if (path.empty()) return std::nullopt;
  const PlainLayer& last = path.back();
  if (last.is({"flatten", "reshape", "mean_over_time", "last_step"}) || last.kind.starts_with("global_"))
    return std::nullopt;
  if (last.takes_channels_first()) return 0;
  if (last.takes_time_first()) return -1;
  const std::optional<std::int64_t> earlier = output_axis(path.first(path.size() - 1));
  const std::vector<std::int64_t> axes = last.axes();
  if (!earlier || axes.empty()) return earlier;
  return std::ranges::find(axes, *earlier < 0 ? std::ssize(axes) - 1 : *earlier) - axes.begin();
}

AxisOrigin settle_axis(const Setting& field, std::optional<std::int64_t> axis, Measured measured, io::FieldSpec& spec) {
  Value& entry = field.at("channel_axis").value();
  const bool goes_by_channel =
      measured.any() || spec.mean.size() > 1 || spec.deviation.size() > 1 || spec.fill.size() > 1;
  if (entry.where != kImpliedByModel || !goes_by_channel) return AxisOrigin::given;
  if (!axis) return AxisOrigin::unknown;
  entry.text = std::to_string(spec.channel_axis = *axis);
  return AxisOrigin::model;
}

}  // namespace

void fit_data_to_model(const Setting& run, DType precision, DataSpec& data) {
  std::vector<PlainLayer> path;
  collect_path(run.at("model"), path);
  const Setting section = run.at("data");
  data.channel_axes = {settle_axis(section.at("input"), input_axis(path), data.measured[0], data.input),
                       settle_axis(section.at("target"), output_axis(path), data.measured[1], data.target)};
  if (data.channel_axes[0] == AxisOrigin::unknown && !path.empty() && path.front().kind == "reshape" &&
      input_axis(std::span(path).subspan(1))) {
    data.channel_axes[0] = AxisOrigin::behind_reshape;
  }

  const auto first = std::ranges::find_if(path, [](const PlainLayer& layer) {
    return !layer.is({"transpose", "reshape", "flatten"});
  });
  if (first == path.end() || first->kind != "mask_padding") return;
  if (const auto value = first->option("value")) data.input.padding = {value->number(kAnyNumber), precision};
}

}  // namespace tutti
