#include "io/formats/hdf5/attributes.h"

#include <hdf5.h>

#include <memory>
#include <optional>

#include "io/formats/hdf5/other_formats.h"
#include "runtime/base/error.h"

namespace tutti::io::hdf5 {
namespace {

std::optional<std::string> text_in(const Handle& attribute, const Handle& type) {
  if (char* text = nullptr; H5Tis_variable_str(type.get()) > 0) {
    if (H5Aread(attribute.get(), type.get(), static_cast<void*>(&text)) < 0) return std::nullopt;
    return text == nullptr ? "" : std::unique_ptr<char, decltype(&H5free_memory)>(text, H5free_memory).get();
  }
  if (H5Tget_size(type.get()) > Attribute::kLongestText) return std::nullopt;
  std::string text(H5Tget_size(type.get()), ' ');
  if (H5Aread(attribute.get(), type.get(), text.data()) < 0) return std::nullopt;
  return text.substr(0, text.find('\0'));
}

Attribute read_attribute(hid_t object, const char* name) {
  const Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  const Handle type(H5Aget_type(attribute.get()));
  const H5T_class_t family = H5Tget_class(type.get());
  const hssize_t count = H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute.get())).get());
  if (family == H5T_STRING && count <= 1) {
    const std::optional<std::string> text = count == 1 ? text_in(attribute, type) : "";
    return text ? Attribute{Attribute::Kind::text, *text, {}} : Attribute{};
  }
  const bool is_numeric = family == H5T_INTEGER || family == H5T_FLOAT || family == H5T_ENUM;
  if (!is_numeric || count < 0 || std::cmp_greater(count, Attribute::kMostNumbers)) return {};
  std::vector<double> numbers(count);
  if (count > 0 && H5Aread(attribute.get(), H5T_NATIVE_DOUBLE, numbers.data()) < 0) return {};
  return {family == H5T_INTEGER ? Attribute::Kind::integers : Attribute::Kind::reals, {}, std::move(numbers)};
}

}  // namespace

bool has_any_attribute(const Handle& object) {
  const auto stop = [](hid_t, const char*, const H5A_info_t*, void*) -> herr_t { return 1; };
  return H5Aiterate2(object.get(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, stop, nullptr) != 0;
}

bool has_attribute(const Handle& object, const char* name) { return H5Aexists(object.get(), name) > 0; }

std::string text_attribute(const Handle& object, const char* name) {
  return has_attribute(object, name) ? read_attribute(object.get(), name).text : "";
}

Attributes attributes_of(const Handle& object, const std::string& label) {
  Attributes attributes;
  const auto add = [](hid_t owner, const char* name, const H5A_info_t*, void* all) -> herr_t {
    static_cast<Attributes*>(all)->emplace(name, read_attribute(owner, name));
    return 0;
  };
  if (H5Aiterate2(object.get(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &attributes) < 0) {
    reject("an attribute of {} {}", label, why_object_is_unreadable(last_error()));
  }
  return attributes;
}

}  // namespace tutti::io::hdf5
