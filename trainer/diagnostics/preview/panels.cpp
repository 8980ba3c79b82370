#include "trainer/diagnostics/preview/panels.h"

#include <algorithm>

#include "runtime/base/range.h"
#include "runtime/base/text.h"
#include "trainer/infer/predict/field_axes.h"

namespace tutti::preview {
namespace {

constexpr std::int64_t kMostNumbers = 12;
constexpr std::int64_t kMostChannels = 8;
constexpr std::int64_t kMostPixels = 192;  // along a side
constexpr std::int64_t kMostPoints = 1024;

struct Axis {
  std::int64_t length, stride;
  std::size_t number;
};
using Axes = std::vector<Axis>;

Axes long_axes(const Shape& shape) {
  Axes axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.push_back({shape[axis], element_count(axes_from(shape, axis + 1)), axis});
  }
  return axes;
}

// The axes that are drawn, and those that count channels.
std::pair<Axes, Axes> split_axes(const Layout& layout) {
  Axes drawn = long_axes(layout.shape);
  Axes channels;
  const auto count_channels_along = [&](Axes::iterator axis) {
    channels.push_back(*axis);
    drawn.erase(axis);
  };
  const auto has_names = [&](const Axis& axis) { return !layout.names[axis.number].empty(); };
  while (drawn.size() > 2 && std::ranges::any_of(drawn, has_names)) {
    count_channels_along(std::ranges::find_if(drawn, has_names));
  }
  const bool ends_in_channels =
      drawn.size() > 2 && drawn.back().length <= 4 && drawn.front().length > drawn.back().length;
  if (ends_in_channels) count_channels_along(drawn.end() - 1);
  // A few planes are channels, and many are a volume.
  while (drawn.size() > 3 || (drawn.size() == 3 && drawn[0].length < kMostChannels))
    count_channels_along(drawn.begin());
  return {drawn, channels};
}

void append_plane(Panel& panel, const double* first, Axis down, Axis across, std::int64_t most) {
  const std::int64_t step = ceil_div(std::max(down.length, across.length), most);
  const std::int64_t row_step = down.length <= kMostChannels ? 1 : step;
  panel.height = ceil_div(down.length, row_step);
  panel.width = ceil_div(across.length, step);
  for (std::int64_t y = 0; y < down.length; y += row_step) {
    for (std::int64_t x = 0; x < across.length; x += step) {
      panel.values.push_back(static_cast<float>(first[y * down.stride + x * across.stride]));
    }
  }
}

// As NumPy would pick the panel: "[2, :, :]".
std::string index_text(const std::vector<std::string>& indices) {
  return std::ranges::count(indices, ":") == std::ssize(indices) ? "" : "[" + join(indices) + "]";
}

Drawing draw_planes(const Layout& layout, std::span<const double> values, const std::optional<Focus>& focus) {
  const auto [drawn, channels] = split_axes(layout);
  std::int64_t count = 1;
  for (const Axis& axis : channels) count *= axis.length;
  const std::int64_t shown = std::min(count, drawn.size() == 3 ? kMostChannels / 2 : kMostChannels);
  const bool is_focused = focus && drawn.size() == 3 && std::ranges::equal(drawn, focus->volume, {}, &Axis::length);
  Drawing drawing{{}, count - shown};
  for (std::int64_t channel = 0; channel < shown; ++channel) {
    std::vector<std::string> indices(layout.shape.size());
    const auto pick = [&](std::size_t axis, std::int64_t place) {
      indices[axis] = layout.names[axis].empty() ? std::to_string(place) : layout.names[axis][place];
    };
    for (std::size_t axis = 0; axis < indices.size(); ++axis) pick(axis, 0);
    const double* first = values.data();
    for (std::int64_t rest = channel; const Axis& axis : Axes(channels.rbegin(), channels.rend())) {
      pick(axis.number, rest % axis.length);
      first += rest % axis.length * axis.stride;
      rest /= axis.length;
    }
    for (std::size_t cut = 0; cut < (drawn.size() == 3 ? 3U : 1U); ++cut) {
      for (const Axis& axis : drawn) indices[axis.number] = ":";
      Axes plane = drawn;
      std::int64_t offset = 0;
      if (drawn.size() == 3) {
        const std::int64_t place = is_focused ? focus->point[cut] : drawn[cut].length / 2;
        pick(drawn[cut].number, place);
        offset = place * drawn[cut].stride;
        plane.erase(plane.begin() + static_cast<std::ptrdiff_t>(cut));
      }
      Panel& panel = drawing.panels.emplace_back();
      panel.kind = Panel::Kind::plane;
      panel.caption = index_text(indices);
      panel.channel = channel;
      append_plane(panel, first + offset, plane[0], plane[1], kMostPixels);
    }
  }
  return drawing;
}

}  // namespace

Layout layout_of(const io::Field& field, const Shape& sample) {
  Layout layout{sample, std::vector<std::vector<std::string>>(sample.size()),
                field.numbers() == io::Field::Numbers::byte};
  if (field.spec().is_mask() || !field.spec().is_cut()) return layout;
  const std::vector<predict::FieldAxis> axes = predict::axes_of(field.source(), field.spec(), 0).axes;
  for (std::size_t index = 0; axes.size() == sample.size() && index < axes.size(); ++index) {
    const predict::FieldAxis& axis = axes[index];
    if (axis.length() != sample[index]) continue;  // it was cropped
    layout.names[index] = axis.labels;
    if (axis.kind != predict::FieldAxis::Kind::steps) continue;
    for (const std::int64_t step : axis.picks) layout.names[index].push_back(fmt::format("step {}", step));
  }
  return layout;
}

std::optional<Focus> find_focus(const Layout& layout, std::span<const double> labels) {
  const Axes drawn = split_axes(layout).first;
  const auto is_set = [](double label) { return label > 0; };
  std::int64_t before = std::ranges::count_if(labels, is_set) / 2;
  const auto middle = std::ranges::find_if(labels, [&](double label) { return is_set(label) && before-- == 0; });
  if (drawn.size() != 3 || middle == labels.end()) return std::nullopt;
  Focus focus;
  for (const Axis& axis : drawn) {
    focus.volume.push_back(axis.length);
    focus.point.push_back((middle - labels.begin()) / axis.stride % axis.length);
  }
  return focus;
}

bool is_listed(const Shape& sample) { return long_axes(sample).size() < 2 && element_count(sample) <= kMostNumbers; }

Drawing draw(const Layout& layout, std::span<const double> values, const std::optional<Focus>& focus) {
  Axes axes = long_axes(layout.shape);
  Panel panel;
  if (is_listed(layout.shape)) {
    panel.numbers.assign(values.begin(), values.end());
    if (!axes.empty()) panel.names = layout.names[axes[0].number];
    return {{panel}};
  }
  if (axes.size() == 1) axes.insert(axes.begin(), {1, 0, 0});
  const auto [few, many] = std::ranges::minmax(axes, {}, &Axis::length);
  if (axes.size() == 2 && few.length <= kMostChannels && many.length >= 4 * few.length) {
    panel.kind = Panel::Kind::lines;
    if (few.length > 1) panel.names = layout.names[few.number];
    append_plane(panel, values.data(), few, many, kMostPoints);
    return {{panel}};
  }
  const auto [drawn, channels] = split_axes(layout);
  if (layout.may_be_photo && drawn.size() == 2 && channels.size() == 1 && channels[0].length == 3) {
    panel.kind = Panel::Kind::colours;
    for (std::int64_t colour = 0; colour < 3; ++colour) {
      append_plane(panel, values.data() + colour * channels[0].stride, drawn[0], drawn[1], kMostPixels);
    }
    return {{panel}};
  }
  return draw_planes(layout, values, focus);
}

}  // namespace tutti::preview
