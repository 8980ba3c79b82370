#include "io/formats/hdf5/value_type.h"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <optional>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io::hdf5 {
namespace {

using Kind = Scalar::Kind;
using Name = std::unique_ptr<char, decltype(&H5free_memory)>;

Name member_name(hid_t type, int index) { return {H5Tget_member_name(type, index), H5free_memory}; }

// Takes the first name off a path such as "jet.pt". A member's own name may hold dots too. Gives -1 if none fits.
int take_member(hid_t compound, std::string_view& path) {
  for (std::size_t end = path.size(); end != std::string_view::npos && end > 0; end = path.rfind('.', end - 1)) {
    for (int index = 0; index < H5Tget_nmembers(compound); ++index) {
      if (member_name(compound, index).get() != path.substr(0, end)) continue;
      path.remove_prefix(std::min(end + 1, path.size()));
      return index;
    }
  }
  return -1;
}

[[noreturn]] void reject_member(hid_t compound, const StoredArray& array) {
  std::vector<std::string> names(std::max(0, H5Tget_nmembers(compound)));
  for (int index = 0; index < std::ssize(names); ++index) names[index] = member_name(compound, index).get();
  reject("{} has a compound type{}. Choose one of its members with 'field': {}", array.label(),
         array.member.empty() ? "" : fmt::format(" in which '{}' names no values", array.member), join(names));
}

[[noreturn]] void reject_nesting(const StoredArray& array) {
  reject("{} is ragged in more than one way. Store one list of numbers for each row", array.label());
}

bool is_ieee(hid_t type, std::size_t bytes) {
  std::size_t sign = 0;
  std::size_t exponent = 0;
  std::size_t width = 0;
  std::size_t mantissa = 0;
  std::size_t mantissa_bits = 0;
  H5Tget_fields(type, &sign, &exponent, &width, &mantissa, &mantissa_bits);
  const std::size_t usual = bytes == 2 ? 5 : bytes == 4 ? 8 : 11;
  return bytes > 1 && sign == 8 * bytes - 1 && width == usual && exponent == sign - usual && mantissa == 0 &&
         mantissa_bits == exponent && H5Tget_ebias(type) == (1U << (usual - 1)) - 1 &&
         H5Tget_norm(type) == H5T_NORM_IMPLIED;
}

// Nothing for a number that only the library can convert.
std::optional<Scalar> scalar_of(hid_t type) {
  const H5T_class_t family = H5Tget_class(type);
  if (family == H5T_ENUM) return scalar_of(Handle(H5Tget_super(type)).get());
  const std::size_t bytes = H5Tget_size(type);
  Scalar scalar{.bytes = static_cast<std::int64_t>(bytes)};
  if (family == H5T_STRING) {
    scalar.kind = H5Tis_variable_str(type) > 0 ? Kind::text_pointer : Kind::text;
    return scalar;
  }
  // PyTables' booleans, and so pandas'. The library converts no bit field to a number.
  if (family == H5T_BITFIELD && bytes == 1 && H5Tget_precision(type) == 1 && H5Tget_offset(type) == 0) {
    return Scalar{Kind::unsigned_integer, false, 1, true};
  }
  const H5T_order_t order = H5Tget_order(type);
  if (!std::has_single_bit(bytes) || bytes > 8 || H5Tget_precision(type) != 8 * bytes || order == H5T_ORDER_VAX) {
    return std::nullopt;
  }
  scalar.swapped = bytes > 1 && (order == H5T_ORDER_BE) != (std::endian::native == std::endian::big);
  if (family == H5T_FLOAT) return is_ieee(type, bytes) ? std::optional(scalar) : std::nullopt;
  scalar.kind = family == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_2 ? Kind::signed_integer : Kind::unsigned_integer;
  return scalar;
}

// By ascending value. None for any other type.
std::vector<std::pair<double, std::string>> enum_members(hid_t type) {
  const std::optional<Scalar> scalar = H5Tget_class(type) == H5T_ENUM ? scalar_of(type) : std::nullopt;
  if (!scalar) return {};
  std::vector<std::pair<double, std::string>> members(std::max(0, H5Tget_nmembers(type)));
  for (int index = 0; index < std::ssize(members); ++index) {
    std::array<std::byte, sizeof(double)> stored{};
    H5Tget_member_value(type, index, stored.data());
    widen(*scalar, stored.data(), 0, 1, &members[index].first);
    members[index].second = member_name(type, index).get();
  }
  std::ranges::sort(members);
  return members;
}

// Whether a type takes other room in memory than in the file.
bool holds_pointers(hid_t type) {
  const H5T_class_t family = H5Tget_class(type);
  if (family == H5T_ARRAY) return holds_pointers(Handle(H5Tget_super(type)).get());
  for (int index = 0; family == H5T_COMPOUND && index < H5Tget_nmembers(type); ++index) {
    if (holds_pointers(Handle(H5Tget_member_type(type, index)).get())) return true;
  }
  return family == H5T_VLEN || family == H5T_REFERENCE || (family == H5T_STRING && H5Tis_variable_str(type) > 0);
}

// The type without all that is not on the path.
Handle trimmed(hid_t type, std::string_view path) {
  if (H5Tget_class(type) == H5T_COMPOUND) {
    const int index = take_member(type, path);
    if (index < 0) return Handle();
    const Handle member = trimmed(Handle(H5Tget_member_type(type, index)).get(), path);
    Handle compound(H5Tcreate(H5T_COMPOUND, H5Tget_size(member.get())));
    H5Tinsert(compound.get(), member_name(type, index).get(), 0, member.get());
    return compound;
  }
  if (H5Tget_class(type) == H5T_ARRAY) {
    std::array<hsize_t, H5S_MAX_RANK> extents{};
    const int rank = H5Tget_array_dims2(type, extents.data());
    return Handle(H5Tarray_create2(trimmed(Handle(H5Tget_super(type)).get(), path).get(), rank, extents.data()));
  }
#if H5_VERSION_GE(2, 0, 0)
  if (H5Tget_class(type) == H5T_COMPLEX) {
    return Handle(H5Tcomplex_create(trimmed(Handle(H5Tget_super(type)).get(), path).get()));
  }
#endif
  if (H5Tget_class(type) == H5T_VLEN) {
    return Handle(H5Tvlen_create(trimmed(Handle(H5Tget_super(type)).get(), path).get()));
  }
  return Handle(H5Tcopy(scalar_of(type) ? type : H5T_NATIVE_DOUBLE));
}

}  // namespace

Shape axes_within(const Handle& type) {
#if H5_VERSION_GE(2, 0, 0)
  if (H5Tget_class(type.get()) == H5T_COMPLEX) return {2};
#endif
  if (H5Tget_class(type.get()) != H5T_ARRAY) return {};
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank = std::max(0, H5Tget_array_dims2(type.get(), extents.data()));
  return {extents.begin(), extents.begin() + rank};
}

std::size_t exponent_bits(const Handle& type) {
  std::size_t bits = 0;
  H5Tget_fields(type.get(), nullptr, nullptr, &bits, nullptr, nullptr);
  return bits;
}

ValueType::ValueType(const Handle& dataset, const StoredArray& array) : leaf_(H5Dget_type(dataset.get())) {
  in_file_.bytes = static_cast<std::int64_t>(H5Tget_size(leaf_.get()));
  is_raw_ = !holds_pointers(leaf_.get());
  std::string_view path = array.member;
  H5T_class_t family = H5Tget_class(leaf_.get());
  for (; family == H5T_COMPOUND || family == H5T_VLEN || !axes_within(leaf_).empty();
       family = H5Tget_class(leaf_.get())) {
    if (family == H5T_VLEN) {
      if (std::exchange(is_ragged_, true) || !inner_shape_.empty()) reject_nesting(array);
      leaf_ = Handle(H5Tget_super(leaf_.get()));
      continue;
    }
    if (const Shape axes = axes_within(leaf_); !axes.empty()) {
      inner_shape_.insert(inner_shape_.end(), axes.begin(), axes.end());
      leaf_ = Handle(H5Tget_super(leaf_.get()));
      continue;
    }
    const int index = take_member(leaf_.get(), path);
    if (index < 0) reject_member(leaf_.get(), array);
    is_raw_ = is_raw_ && inner_shape_.empty();  // in an array of compounds, the values are not side by side
    in_file_.offset += static_cast<std::int64_t>(H5Tget_member_offset(leaf_.get(), index));
    leaf_ = Handle(H5Tget_member_type(leaf_.get(), index));
  }

  if (!path.empty()) reject("{} has no member '{}'. Correct or remove 'field'", array.label(), array.member);
  if (is_ragged_ && holds_pointers(leaf_.get())) reject_nesting(array);
  if (std::ranges::count(std::array{H5T_INTEGER, H5T_FLOAT, H5T_ENUM, H5T_BITFIELD, H5T_STRING}, family) == 0) {
    reject("{} holds neither numbers nor text; store it with an integer or floating-point type", array.label());
  }
  // E4M3 and the floats of 6 and 4 bits use their highest exponent for numbers.
  if (family == H5T_FLOAT && H5Tget_size(leaf_.get()) == 1 && exponent_bits(leaf_) < 5) {
    reject("{} holds floats of {} bits, whose largest values HDF5 turns into NaN. Store them as float16", array.label(),
           H5Tget_precision(leaf_.get()));
  }
  if (array.shape.size() + inner_shape_.size() > kMostAxes) reject("{} has over {} axes", array.label(), kMostAxes);
  const std::optional<Scalar> scalar = scalar_of(leaf_.get());
  is_raw_ = is_raw_ && scalar;
  in_file_.scalar = scalar.value_or(Scalar{});
  if (const auto members = enum_members(leaf_.get()); members == decltype(members){{0, "FALSE"}, {1, "TRUE"}}) {
    in_file_.scalar.is_boolean = true;  // h5py's
  }
  const auto leaf_bytes = static_cast<double>(H5Tget_size(leaf_.get()));
  const double end =
      static_cast<double>(in_file_.offset) + static_cast<double>(element_count(inner_shape_)) * leaf_bytes;
  if (end > static_cast<double>(is_ragged_ ? kLargestChunkBytes : in_file_.bytes)) {
    reject("{} has a damaged type. Copy the file again", array.label());
  }
}

std::int64_t ValueType::item_bytes() const {
  return is_ragged_ ? element_count(inner_shape_) * in_file_.scalar.bytes : 0;
}

Record ValueType::in_memory() const {
  static_assert(sizeof(hvl_t) == sizeof(RaggedRow) && offsetof(hvl_t, p) == offsetof(RaggedRow, items));
  return {in_file_.scalar,
          is_ragged_ ? std::int64_t{sizeof(RaggedRow)} : element_count(inner_shape_) * in_file_.scalar.bytes};
}

Handle ValueType::memory_type(const Handle& dataset, const StoredArray& array) {
  return trimmed(Handle(H5Dget_type(dataset.get())).get(), array.member);
}

void ValueType::list_enum(std::vector<double>& values, std::vector<std::string>& names) const {
  if (in_file_.scalar.is_boolean) return;
  for (const auto& [value, name] : enum_members(leaf_.get())) {
    values.push_back(value);
    names.push_back(name);
  }
}

}  // namespace tutti::io::hdf5
