#include "trainer/infer/onnx/batch_shapes.h"

#include <numeric>
#include <span>

#include "runtime/base/error.h"
#include "runtime/ops/access.h"

namespace tutti {
namespace {

using io::BatchFormula;

constexpr BatchFormula kOne{1};
// Evenly spaced primes, which are unlikely to share a factor with a model's own lengths.
constexpr std::array<std::int64_t, 3> kStandIns{1009, 1021, 1033};

bool is_fixed(const BatchFormula& number) { return number.linear == 0 && number.square == 0; }

std::int64_t checked_whole(double value) {
  if (value != std::floor(value) || std::abs(value) > kMaxElements) {
    reject("its shape or its strides do not suit every batch size");
  }
  return static_cast<std::int64_t>(value);
}

Shape at(const BatchNumbers& numbers, std::int64_t batch) {
  Shape values;
  for (const BatchFormula& number : numbers) values.push_back(checked_whole(number.at(batch)));
  return values;
}

// The parabola through a function's values at the stand-ins.
template <class Function>
BatchFormula fitted(Function function) {
  const auto [n, middle, last] = kStandIns;
  const auto slope = [&](std::int64_t from, std::int64_t to) {
    return static_cast<double>(function(to) - function(from)) / static_cast<double>(to - from);
  };
  BatchFormula result{.square = (slope(middle, last) - slope(n, middle)) / static_cast<double>(last - n)};
  result.linear = slope(n, middle) - result.square * static_cast<double>(n + middle);
  result.constant = static_cast<double>(function(n)) - result.at(n);
  return result;
}

// The view's axes that move through the values, by falling stride.
Shape moving_axes(const BatchPlaces& places) {
  Shape axes;
  for (std::int64_t axis = 0; axis < std::ssize(places.shape); ++axis) {
    if (places.shape[axis] != kOne && places.strides[axis] != BatchFormula{}) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, std::greater{},
                           [&](auto axis) { return std::abs(places.strides[axis].at(kStandIns[0])); });
  return axes;
}

// `count` values along an axis of `length`.
struct Cut {
  BatchFormula length, start, step, count;

  [[nodiscard]] bool takes_all() const { return start == BatchFormula{} && step == kOne && count == length; }

  // ONNX counts a negative end from the axis's end, which is the only way to stop before its start.
  [[nodiscard]] BatchFormula end() const {
    return fitted([&](auto n) { return start.at(n) + count.at(n) * step.at(n) - (step.at(n) < 0 ? length.at(n) : 0); });
  }
};

bool cuts_give(const std::vector<Cut>& cuts, const BatchNumbers& from, const BatchPlaces& places, std::int64_t n) {
  const Shape axes = moving_axes(places);
  double unit = 1;
  double offset = 0;
  for (std::size_t i = cuts.size(); i-- > 0;) {
    const auto [length, start, step, count] =
        std::array{cuts[i].length.at(n), cuts[i].start.at(n), cuts[i].step.at(n), cuts[i].count.at(n)};
    const double last = start + (count - 1) * step;
    const auto is_whole = [](double value) { return value == std::floor(value); };
    if (!std::ranges::all_of(std::array{length, start, step}, is_whole) || step * cuts[i].step.at(kStandIns[0]) <= 0 ||
        std::min(start, last) < 0 || std::max(start, last) >= length ||
        (count > 1 && step * unit != places.strides[axes[i]].at(n))) {
      return false;
    }
    offset += start * unit;
    unit *= length;
  }
  return offset == places.offset.at(n) && unit == static_cast<double>(element_count(at(from, n)));
}

// Splits the values into one axis for each that moves, and a last one for the rest, so that the view is a slice of
// each. None if it cuts across such axes at some batch size, as sliding windows do.
std::vector<Cut> find_cuts(const BatchNumbers& from, const BatchPlaces& places) {
  const auto is_valid = [&](std::int64_t n) {
    const auto is_filled = [](const Shape& shape) { return std::ranges::all_of(shape, [](auto l) { return l > 0; }); };
    return is_filled(at(from, n)) && is_filled(at(places.shape, n)) &&
           ops::lies_within(at(places.shape, n), {at(places.strides, n), checked_whole(places.offset.at(n))},
                            element_count(at(from, n)));
  };
  if (!std::ranges::all_of(kStandIns, is_valid)) return {};
  const Shape axes = moving_axes(places);
  const auto stride = [&](std::size_t i, std::int64_t n) {
    return i < axes.size() ? at(places.strides, n)[axes[i]] : 1;
  };
  // How many values lie within each index of the first `outer` axes.
  const auto unit = [&](std::size_t outer, std::int64_t n) {
    std::int64_t values = element_count(at(from, n));
    for (std::size_t i = 0; i < outer; ++i) values = std::gcd(values, stride(i, n));
    return values;
  };
  std::vector<Cut> cuts;
  for (std::size_t i = 0; i <= axes.size(); ++i) {
    cuts.push_back({fitted([&](auto n) { return unit(i, n) / unit(i + 1, n); }),
                    fitted([&](auto n) { return checked_whole(places.offset.at(n)) % unit(i, n) / unit(i + 1, n); }),
                    fitted([&](auto n) { return stride(i, n) / unit(i + 1, n); }),
                    i < axes.size() ? places.shape[axes[i]] : kOne});
  }
  for (const std::int64_t n : {1, 2, 3, 4, 5, 6, 7, 8, 1009, 1024}) {
    if (is_valid(n) && !cuts_give(cuts, from, places, n)) return {};
  }
  if (cuts.size() > 1 && cuts.back().length == kOne) cuts.pop_back();
  return cuts;
}

}  // namespace

BatchNumbers with_batch(const Shape& sample) {
  BatchNumbers shape{{.linear = 1}};
  for (const std::int64_t length : sample) shape.push_back({static_cast<double>(length)});
  return shape;
}

BatchNumbers numbers_of(const io::FileNode& node, std::string_view key) { return node.numbers.at(std::string(key)); }

const std::string& BatchShapes::batch() {
  if (batch_.empty()) batch_ = onnx_.add("Gather", {onnx_.add("Shape", {input_}), onnx_.index(0)});
  return batch_;
}

std::string BatchShapes::list(const BatchNumbers& numbers) {
  if (std::ranges::all_of(numbers, is_fixed)) return onnx_.list(at(numbers, 1));
  // A parabola through whole numbers, such as N (N - 1) / 2, may have halves in it.
  const bool has_halves = std::ranges::any_of(numbers, [](const auto& x) { return x.square != std::floor(x.square); });
  Shape constant;
  Shape linear;
  Shape square;
  for (const BatchFormula& number : numbers) {
    if (number.power != 1) reject("its shape or its strides hold a power of the batch size");
    const double scale = has_halves ? 2 : 1;
    constant.push_back(checked_whole(scale * number.constant));
    linear.push_back(checked_whole(scale * number.linear));
    square.push_back(checked_whole(scale * number.square));
  }
  std::string& result = lists_[concatenate(concatenate(constant, linear), concatenate(square, {has_halves ? 2 : 1}))];
  if (!result.empty()) return result;
  const auto step = [&](const std::string& factor, const Shape& term) {
    return onnx_.add("Add", {onnx_.add("Mul", {factor, batch()}), onnx_.list(term)});
  };
  result = step(square == Shape(square.size()) ? onnx_.list(linear) : step(onnx_.list(square), linear), constant);
  if (has_halves) result = onnx_.add("Div", {result, onnx_.index(2)});
  return result;
}

std::string BatchShapes::whole(const BatchFormula& number) {
  return is_fixed(number) ? onnx_.index(checked_whole(number.at(1)))
                          : onnx_.add("Gather", {list({number}), onnx_.index(0)});
}

std::string BatchShapes::real(const BatchFormula& number) {
  if (is_fixed(number)) return onnx_.scalar(number.at(1));
  const std::string n = onnx_.cast(batch(), OnnxType::f32);
  std::string value = onnx_.scalar(number.square);
  for (const double term : {number.linear, number.constant}) {
    value = onnx_.add("Add", {onnx_.add("Mul", {value, n}), onnx_.scalar(term)});
  }
  return number.power == 1 ? value : onnx_.add("Pow", {value, onnx_.scalar(number.power)});
}

std::string BatchShapes::reshape(const std::string& x, BatchNumbers shape) {
  const auto is_open = [](const BatchFormula& length) { return !is_fixed(length) || length.constant < 0; };
  if (std::ranges::count_if(shape, is_open) == 1) *std::ranges::find_if(shape, is_open) = {-1};
  return onnx_.add("Reshape", {x, list(shape)});
}

std::string BatchShapes::expand(const std::string& x, const BatchNumbers& from, const BatchNumbers& to) {
  return from == to ? x : onnx_.add("Expand", {x, list(to)});
}

std::string BatchShapes::iota(const BatchPlaces& places) {
  std::string sum = whole(places.offset);
  BatchNumbers reached(places.shape.size(), kOne);
  for (const std::int64_t axis : moving_axes(places)) {
    Shape along(places.shape.size(), 1);
    along[axis] = -1;
    reached[axis] = places.shape[axis];
    const std::string steps = onnx_.add("Range", {onnx_.index(0), whole(reached[axis]), onnx_.index(1)});
    sum = onnx_.add("Add", {sum, onnx_.add("Mul", {onnx_.reshape(steps, along), whole(places.strides[axis])})});
  }
  return expand(sum, moving_axes(places).empty() ? BatchNumbers{} : reached, places.shape);
}

std::string BatchShapes::view(std::string x, const BatchNumbers& from, const BatchPlaces& places) {
  const std::vector<Cut> cuts = find_cuts(from, places);
  if (cuts.empty()) return onnx_.add("Gather", {onnx_.reshape(x, {-1}), iota(places)});

  const Shape axes = moving_axes(places);
  BatchNumbers shape = from;
  const auto reshape_to = [&](const BatchNumbers& next) {
    if (next != shape) x = reshape(x, next);
    shape = next;
  };
  BatchNumbers lengths;
  BatchNumbers starts;
  BatchNumbers ends;
  BatchNumbers steps;
  Shape sliced;
  Shape order;
  for (const Cut& cut : cuts) {
    order.push_back(std::ssize(lengths));
    lengths.push_back(cut.length);
    if (cut.takes_all()) continue;
    sliced.push_back(order.back());
    starts.push_back(cut.start);
    ends.push_back(cut.end());
    steps.push_back(cut.step);
  }
  std::ranges::sort(std::span(order).first(axes.size()), {}, [&](std::int64_t i) { return axes[i]; });
  if (!sliced.empty() || !std::ranges::is_sorted(order)) {
    reshape_to(lengths);
    if (!sliced.empty()) x = onnx_.add("Slice", {x, list(starts), list(ends), onnx_.list(sliced), list(steps)});
    if (!std::ranges::is_sorted(order)) x = onnx_.transpose(x, order);
    std::ranges::transform(order, shape.begin(), [&](std::int64_t i) { return cuts[i].count; });
  }
  BatchNumbers reached(places.shape.size(), kOne);
  for (const std::int64_t axis : axes) reached[axis] = places.shape[axis];
  reshape_to(reached);
  return expand(x, reached, places.shape);
}

}  // namespace tutti
