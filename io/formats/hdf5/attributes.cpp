#include "io/formats/hdf5/attributes.h"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <sstream>

#include "runtime/base/error.h"

namespace tutti::io::hdf5 {
namespace {

constexpr std::size_t kLongestText = 4096;
constexpr hssize_t kMostNumbers = 1024;

hssize_t count_of(const Handle& attribute) {
  return H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute.get())).get());
}

// Gives false if a word has digits and is no number. So it is with "-999,9", which could be one number or two.
bool parse_numbers(std::string text, std::vector<double>& numbers) {
  std::ranges::replace_if(
      text, [](char c) { return std::string_view(";[]()").find(c) != std::string_view::npos; }, ' ');
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (word.find_first_of("0123456789") == std::string::npos) continue;
    word.erase(word.find_last_not_of(",bBsSlLuUfFdD") + 1);  // ncdump's marks of a type
    const char* end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(&word[word.starts_with('+') ? 1 : 0], end, numbers.emplace_back());
    if (error != std::errc{} || stop != end) return false;
  }
  return true;
}

}  // namespace

bool has_any_attribute(const Handle& object) {
  const auto stop = [](hid_t, const char*, const H5A_info_t*, void*) -> herr_t { return 1; };
  return H5Aiterate2(object.get(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, stop, nullptr) != 0;
}

bool has_attribute(const Handle& object, const char* name) { return H5Aexists(object.get(), name) > 0; }

std::string text_attribute(const Handle& object, const char* name) {
  if (!has_attribute(object, name)) return {};
  const Handle attribute(H5Aopen(object.get(), name, H5P_DEFAULT));
  const Handle type(H5Aget_type(attribute.get()));
  if (count_of(attribute) != 1 || H5Tget_class(type.get()) != H5T_STRING || H5Tget_size(type.get()) >= kLongestText) {
    return {};
  }
  if (char* text = nullptr; H5Tis_variable_str(type.get()) > 0) {
    if (H5Aread(attribute.get(), type.get(), static_cast<void*>(&text)) < 0 || text == nullptr) return {};
    return std::unique_ptr<char, decltype(&H5free_memory)>(text, H5free_memory).get();
  }
  std::array<char, kLongestText> text{};
  return H5Aread(attribute.get(), type.get(), text.data()) < 0 ? "" : text.data();
}

Numbers number_attribute(const Handle& object, const char* name, const std::string& label) {
  if (!has_attribute(object, name)) return {};
  const Handle attribute(H5Aopen(object.get(), name, H5P_DEFAULT));
  const H5T_class_t family = H5Tget_class(Handle(H5Aget_type(attribute.get())).get());
  const hssize_t count = count_of(attribute);
  Numbers numbers{{}, family == H5T_INTEGER};
  if (count == 0) return numbers;
  if (family == H5T_STRING && count == 1) {
    const std::string text = text_attribute(object, name);
    if (parse_numbers(text, numbers.values)) return numbers;
    reject("{}: its attribute '{}' is the text '{}', which is not clearly numbers. Store it as numbers", label, name,
           text);
  }
  numbers.values.resize(std::clamp<hssize_t>(count, 0, kMostNumbers));
  if (count != std::ssize(numbers.values) || H5Aread(attribute.get(), H5T_NATIVE_DOUBLE, numbers.values.data()) < 0) {
    reject("{}: its attribute '{}' must be numbers, and at most {} of them", label, name, kMostNumbers);
  }
  return numbers;
}

}  // namespace tutti::io::hdf5
