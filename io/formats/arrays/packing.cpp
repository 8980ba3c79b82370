#include "io/formats/arrays/packing.h"

#include <cmath>
#include <optional>

#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

using Kind = Scalar::Kind;

struct Numbers {
  std::vector<double> values;
  bool are_integers = false;  // by their type
};

constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();

// How many numbers an integer type has.
double span_of(const Scalar& scalar) { return std::ldexp(1, static_cast<int>(8 * scalar.bytes)); }

double least_of(const Scalar& scalar) { return scalar.kind == Kind::signed_integer ? -span_of(scalar) / 2 : 0; }

// What netCDF stores where nothing was written. Bytes have too few values to spare one.
std::optional<double> default_fill(const Scalar& scalar) {
  if (scalar.bytes == 1) return std::nullopt;
  if (scalar.kind == Kind::floating) return 0x1.ep122;
  // Those of 64 bits are one further from the end, which a double cannot tell.
  return scalar.kind == Kind::signed_integer ? least_of(scalar) + 1 : span_of(scalar) - 1;
}

class PackingReader {
 public:
  PackingReader(const Attributes& attributes, Scalar& scalar, const std::string& label)
      : attributes_(attributes), scalar_(scalar), label_(label), was_signed_(scalar.kind == Kind::signed_integer) {}

  Packing read(bool has_default_fill) {
    if (!attributes_.empty()) read_attributes();
    // Read as unsigned, the default fill would lie amid the values.
    const std::optional<double> mark = has_default_fill && !is_reinterpreted() ? default_fill(scalar_) : std::nullopt;
    if (mark && !attributes_.contains("_FillValue")) packing_.missing_marks.push_back(*mark);
    return packing_;
  }

 private:
  void read_attributes() {
    if (was_signed_ && lower_case(text_attribute(attributes_, "_Unsigned")) == "true") {
      scalar_.kind = Kind::unsigned_integer;
    }
    if (scalar_.bytes == 1 && text_attribute(attributes_, "dtype") == "bool") scalar_.is_boolean = true;  // xarray's
    for (const double scale : exactly(1, "scale_factor").values) packing_.scale = scale;
    for (const double offset : exactly(1, "add_offset").values) packing_.offset = offset;
    read_limits();
    // NumPy's "not a time", which xarray stores without saying so.
    if (scalar_.kind == Kind::signed_integer && scalar_.bytes == 8 && attributes_.contains("units")) {
      packing_.missing_marks.push_back(least_of(scalar_));
    }
    for (const char* name : {"missing_value", "_FillValue"}) {
      for (const double mark : number_attribute(attributes_, name, label_)) {
        packing_.missing_marks.push_back(as_stored(mark));
      }
    }
  }

  [[nodiscard]] bool is_reinterpreted() const { return was_signed_ && scalar_.kind == Kind::unsigned_integer; }

  // None if the attribute is absent.
  [[nodiscard]] Numbers exactly(std::size_t count, const char* name) const {
    if (!attributes_.contains(name)) return {};
    Numbers numbers{number_attribute(attributes_, name, label_),
                    attributes_.at(name).kind == Attribute::Kind::integers};
    if (numbers.values.size() != count) {
      reject("{}: its attribute '{}' must be {}", label_, name, count == 1 ? "one number" : "two numbers");
    }
    return numbers;
  }

  // A number such as 1e20 is often given as a double, and stored as a float.
  [[nodiscard]] double as_stored(double number) const {
    if (scalar_.kind == Kind::floating) return rounded_to(scalar_, number);
    return is_reinterpreted() && number < 0 && number >= -span_of(scalar_) / 2 ? number + span_of(scalar_) : number;
  }

  [[nodiscard]] double packed(double value) const { return std::round((value - packing_.offset) / packing_.scale); }

  // Limits should be stored numbers. But many files give those of packed integers as floats, in the values' own unit.
  [[nodiscard]] bool are_unpacked(const Numbers& limits) const {
    if (limits.are_integers || scalar_.kind == Kind::floating || !packing_.is_scaled()) return false;
    const auto is_whole = [](double limit) { return limit == std::trunc(limit); };
    const auto can_be_packed = [&](double limit) {
      const double place = packed(limit) - least_of(scalar_);
      return std::isinf(limit) || (place >= 0 && place < span_of(scalar_));
    };
    return !std::ranges::all_of(limits.values, is_whole) || std::ranges::all_of(limits.values, can_be_packed);
  }

  [[nodiscard]] Numbers given_limits() const {
    if (attributes_.contains("valid_range")) return exactly(2, "valid_range");
    const Numbers low = exactly(1, "valid_min");
    const Numbers high = exactly(1, "valid_max");
    return {{low.values.empty() ? -Packing::kNoLimit : low.values[0],
             high.values.empty() ? Packing::kNoLimit : high.values[0]},
            low.are_integers || high.are_integers};
  }

  void read_limits() {
    const Numbers limits = given_limits();
    double low = limits.values[0];
    double high = limits.values[1];
    if (are_unpacked(limits)) {
      low = packed(low);
      high = packed(high);
      if (packing_.scale < 0) std::swap(low, high);
    } else {
      // Before _Unsigned, such a range was the way to say it.
      if (was_signed_ && scalar_.bytes == 1 && low >= 0 && high > 127 && high <= 255) {
        scalar_.kind = Kind::unsigned_integer;
      }
      low = as_stored(low);
      high = as_stored(high);
    }
    if (low > high) {
      reject("{}: its valid range, from {} to {}, holds no value. Correct valid_range, valid_min or valid_max", label_,
             low, high);
    }
    // Limits that no value can pass would only keep bytes from staying bytes.
    const bool is_real = scalar_.kind == Kind::floating;
    if (is_real || low > least_of(scalar_)) packing_.lowest = low;
    if (is_real || high < least_of(scalar_) + span_of(scalar_) - 1) packing_.highest = high;
  }

  const Attributes& attributes_;
  Scalar& scalar_;
  const std::string& label_;
  bool was_signed_;
  Packing packing_;
};

}  // namespace

void Packing::mask(std::span<double> values) const {
  for (const double mark : missing_marks) {
    if (std::isnan(mark)) continue;  // as xarray marks floats
    for (double& value : values) value = value == mark ? kMissing : value;
  }
  if (!has_limits()) return;
  for (const double low = lowest, high = highest; double& value : values) {
    value = value < low || value > high ? kMissing : value;
  }
}

Packing packing_of(const Attributes& attributes, Scalar& scalar, bool has_default_fill, const std::string& label) {
  if (!scalar.is_text()) return PackingReader(attributes, scalar, label).read(has_default_fill);
  Packing packing;
  for (const char* name : {"missing_value", "_FillValue"}) {
    if (std::string text = text_attribute(attributes, name); !text.empty()) packing.missing_texts.push_back(text);
  }
  return packing;
}

}  // namespace tutti::io
