#include "trainer/spec/augment_spec.h"

#include <numeric>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/spec/layout_spec.h"

namespace tutti {
namespace {

constexpr std::int64_t kMostImageAxes = std::tuple_size_v<io::Pixels>;
constexpr std::array kAxisKeys{"roll", "flip", "quarter_turns"};
// From the last axis backwards.
constexpr std::array kAxisNames{"horizontal", "vertical", "depth"};

bool is_numeral(const Setting& setting) {
  const std::string& text = setting.value().text;
  return !text.empty() && text.find_first_not_of("+-0123456789") == std::string::npos;
}

// As many of the last axes as the patches have, or else 2; and 3 if any key speaks of a third.
void imply_axes(const Setting& data, const Setting& augment, io::Augmentation& augmentation) {
  const auto inner = [](const std::optional<Setting>& outer, const char* key) {
    return outer && outer->value().kind == Value::Kind::map ? outer->find(key) : std::nullopt;
  };
  const auto length = [](const std::optional<Setting>& list) { return list ? list->value().children.size() : 0; };
  const std::size_t patch_axes = length(inner(data.find("patches"), "size"));
  std::size_t count = patch_axes > 0 ? patch_axes : 2;
  const std::optional<Setting> crop = augment.find("crop");
  for (const auto& list : {inner(crop, "size"), inner(crop, "padding"), augment.find("cutout")}) {
    count = std::max(count, length(list));
  }
  for (const std::string key : kAxisKeys) {
    const std::optional<Setting> axes = augment.find(key);
    for (const Setting& axis : axes ? axes->one_or_more() : std::vector<Setting>{}) {
      if (axis.is("depth") || axis.is("-3")) count = kMostImageAxes;
    }
  }
  augmentation.has_guessed_axes = patch_axes == 0;
  augmentation.dimensions = std::min<std::size_t>(count, kMostImageAxes);
  augmentation.first_axis = -static_cast<std::int64_t>(augmentation.dimensions);
}

void read_image_axes(const Setting& setting, io::Augmentation& augmentation) {
  const std::vector<std::int64_t> axes = setting.integers(kLowestAxis);
  std::vector<std::int64_t> consecutive(axes.size());
  std::iota(consecutive.begin(), consecutive.end(), axes.front());
  if (std::ssize(axes) > kMostImageAxes || axes != consecutive || (axes.front() < 0) != (axes.back() < 0)) {
    setting.complain("must be one to three axes that follow each other, such as -1, [0, 1] or [-3, -2, -1]");
  }
  augmentation.dimensions = axes.size();
  augmentation.first_axis = axes.front();
}

// The axes that the image lacks get `unused`.
io::Pixels read_pixels(const Setting& setting, std::int64_t least, std::size_t dimensions, std::int64_t unused) {
  std::vector<std::int64_t> numbers = setting.integers(least);
  if (numbers.size() == 1) numbers.resize(dimensions, std::int64_t{numbers[0]});
  if (numbers.size() != dimensions) {
    setting.complain(fmt::format("must be a number, or one for each of the {} axes in data.augment.axes", dimensions));
  }
  io::Pixels pixels{unused, unused, unused};
  std::ranges::copy_backward(numbers, pixels.end());
  return pixels;
}

io::PixelAxes read_pixel_axes(const std::optional<Setting>& setting, const io::Augmentation& augmentation) {
  io::PixelAxes chosen{};
  if (!setting) return chosen;
  const auto count = static_cast<std::int64_t>(augmentation.dimensions);
  const std::int64_t last = augmentation.first_axis + count - 1;
  std::vector<std::pair<std::string, std::int64_t>> names{{"all", -1}};
  for (std::int64_t back = 0; back < count; ++back) names.emplace_back(kAxisNames.at(back), back);
  for (const Setting& axis : setting->one_or_more()) {
    const std::int64_t back = is_numeral(axis) ? last - axis.integer(kLowestAxis) : axis.choice(names);
    if (axis.is("all")) {
      std::fill(chosen.end() - count, chosen.end(), true);
    } else if (back < 0 || back >= count) {
      axis.complain(fmt::format("is not among data.augment.axes, which go from {} to {}", last - count + 1, last));
    } else {
      chosen.at(kMostImageAxes - 1 - back) = true;
    }
  }
  return chosen;
}

std::vector<std::string> read_field_names(const std::optional<Setting>& setting,
                                          const std::vector<std::string>& names) {
  if (!setting) return {};
  std::vector<std::string> listed = setting->texts();
  for (const std::string& name : listed) {
    if (std::ranges::count(names, name) > 0) continue;
    setting->complain(fmt::format("names '{}', which is no field. Did you mean '{}'?", name, nearest(name, names)));
  }
  return listed;
}

// [low, high], or how far from `centre` both lie.
std::array<double, 2> read_spread(const std::optional<Setting>& setting, double centre) {
  if (!setting) return {centre, centre};
  const std::vector<double> ends = setting->numbers(kAnyNumber);
  if (ends.size() == 1 && ends[0] >= 0) return {centre - ends[0], centre + ends[0]};
  if (ends.size() != 2 || ends[0] > ends[1]) {
    setting->complain(fmt::format("must be [low, high], or how far both lie from {}", centre));
  }
  return {ends[0], ends[1]};
}

io::IntensityChange read_intensity(const Setting& augment, const std::vector<std::string>& names) {
  const std::optional<Setting> noise = augment.find("noise");
  const std::optional<Setting> fields = augment.find("intensity_fields");
  io::IntensityChange intensity{read_spread(augment.find("scale"), 1), read_spread(augment.find("shift"), 0),
                                noise ? noise->number(kNotNegative) : 0, read_field_names(fields, names)};
  if (fields && !noise && !augment.find("scale") && !augment.find("shift")) {
    fields->complain("needs 'scale', 'shift' or 'noise'");
  }
  return intensity;
}

}  // namespace

io::Augmentation read_augmentation(const Setting& data, const std::vector<std::string>& names) {
  io::Augmentation augmentation;
  const std::optional<Setting> augment = data.find("augment");
  if (!augment) return augmentation;
  augment->allow({"axes", "roll", "crop", "flip", "quarter_turns", "cutout", "fill", "except", "scale", "shift",
                  "noise", "intensity_fields"});
  if (const auto axes = augment->find("axes")) {
    read_image_axes(*axes, augmentation);
  } else {
    imply_axes(data, *augment, augmentation);
  }
  const std::size_t dimensions = augmentation.dimensions;
  if (const auto crop = augment->find("crop")) {
    crop->allow({"size", "padding"});
    if (const auto size = crop->find("size")) augmentation.crop_size = read_pixels(*size, 1, dimensions, 1);
    augmentation.padding = read_pixels(crop->get("padding", "0"), 0, dimensions, 0);
  }
  augmentation.rolls = read_pixel_axes(augment->find("roll"), augmentation);
  augmentation.flips = read_pixel_axes(augment->find("flip"), augmentation);
  const std::optional<Setting> turns = augment->find("quarter_turns");
  augmentation.turns = read_pixel_axes(turns, augmentation);
  if (turns && std::ranges::count(augmentation.turns, true) < 2) turns->complain("needs two axes or three");
  if (const auto cutout = augment->find("cutout")) {
    const io::Pixels size = read_pixels(*cutout, 0, dimensions, 1);
    if (std::ranges::count(size, 0) == 0) augmentation.cutout = size;
  }
  augmentation.fill = augment->get("fill", "0").number(kAnyNumber);
  augmentation.unmoved_fields = read_field_names(augment->find("except"), names);
  augmentation.intensity = read_intensity(*augment, names);
  return augmentation;
}

}  // namespace tutti
