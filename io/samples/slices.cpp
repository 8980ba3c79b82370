#include "io/samples/slices.h"

#include <algorithm>
#include <charconv>

#include "runtime/base/error.h"

namespace tutti::io {
namespace {

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = text.find(separator, start);
    pieces.push_back(trim(text.substr(start, end - start)));
  }
  return pieces;
}

std::optional<std::int64_t> parse_bound(std::string_view text) {
  if (text.empty()) return std::nullopt;
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) {
    reject("has '{}' where a whole number belongs. Write slices as in NumPy: \":, 0:3\"", text.substr(0, 40));
  }
  return std::clamp(number, -2 * kMaxElements, 2 * kMaxElements);
}

Slice parse_slice(std::string_view text) {
  if (text == "...") return {.kind = Slice::Kind::ellipsis};
  if (text.empty()) reject("has an empty slice. Write ':' for a whole axis");
  std::vector<std::string_view> bounds = split(text, ':');
  if (bounds.size() == 1) return {.kind = Slice::Kind::index, .start = parse_bound(text)};
  if (bounds.size() > 3) reject("has a slice with more than two colons. Write start:stop:step");
  bounds.resize(3);
  const Slice slice{Slice::Kind::range, parse_bound(bounds[0]), parse_bound(bounds[1]),
                    parse_bound(bounds[2]).value_or(1)};
  if (slice.step == 0) reject("has a step of 0");
  return slice;
}

AxisPick pick(const Slice& slice, std::int64_t extent, std::size_t axis) {
  const auto from_start = [&](std::int64_t index) { return index < 0 ? index + extent : index; };
  if (slice.kind == Slice::Kind::index) {
    const std::int64_t index = from_start(slice.start.value_or(0));
    if (index < 0 || index >= extent) reject("has an index outside axis {}, whose length is {}", axis, extent);
    return {.first = index, .dropped = true};
  }
  const bool forward = slice.step > 0;
  const std::int64_t low = forward ? 0 : -1;
  const std::int64_t high = low + extent;
  const std::int64_t start = slice.start ? std::clamp(from_start(*slice.start), low, high) : forward ? low : high;
  const std::int64_t stop = slice.stop ? std::clamp(from_start(*slice.stop), low, high) : forward ? high : low;
  const std::int64_t distance = forward ? stop - start : start - stop;
  if (distance <= 0) reject("takes nothing from axis {}, whose length is {}", axis, extent);
  const std::int64_t count = (distance - 1) / std::abs(slice.step) + 1;
  return {.first = start, .count = count, .step = count == 1 ? 1 : slice.step};
}

}  // namespace

std::vector<Slice> parse_slices(std::string_view text) {
  text = trim(text);
  if (text.starts_with('[') && text.ends_with(']')) text = trim(text.substr(1, text.size() - 2));
  if (text.ends_with(',')) text.remove_suffix(1);
  std::vector<Slice> slices;
  for (const std::string_view piece : split(text, ',')) slices.push_back(parse_slice(piece));
  if (std::ranges::count(slices, Slice::Kind::ellipsis, &Slice::kind) > 1) reject("has more than one '...'");
  return slices;
}

std::vector<AxisPick> apply_slices(const std::vector<Slice>& slices, const Shape& shape) {
  std::vector<Slice> all = slices;
  auto rest = std::ranges::find(all, Slice::Kind::ellipsis, &Slice::kind);
  if (rest != all.end()) rest = all.erase(rest);
  if (all.size() > shape.size()) {
    reject("has {} slices for {} axes. Leave out the axis that counts the samples", all.size(), shape.size());
  }
  all.insert(rest, shape.size() - all.size(), Slice{});
  std::vector<AxisPick> picks(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) picks[axis] = pick(all[axis], shape[axis], axis);
  return picks;
}

}  // namespace tutti::io
