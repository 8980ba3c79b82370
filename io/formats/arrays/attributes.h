#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tutti::io {

struct Attribute {
  static constexpr std::size_t kMostNumbers = 1024;
  static constexpr std::size_t kLongestText = 65536;

  enum class Kind : std::uint8_t { text, integers, reals, other };  // other: too long, or of any other type

  Kind kind = Kind::other;
  std::string text;
  std::vector<double> numbers;
};

using Attributes = std::map<std::string, Attribute, std::less<>>;

// Empty if there is no such attribute, or if it is not one text.
std::string text_attribute(const Attributes& attributes, std::string_view name);

// Also out of a text, such as "-999.f", whose other words are passed over. None if there is no such attribute. `label`
// names the object in messages.
std::vector<double> number_attribute(const Attributes& attributes, std::string_view name, const std::string& label);

}  // namespace tutti::io
