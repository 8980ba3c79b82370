#include "io/formats/arrays/attributes.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "runtime/base/error.h"

namespace tutti::io {
namespace {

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

std::string text_attribute(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  return found == attributes.end() ? "" : found->second.text;
}

std::vector<double> number_attribute(const Attributes& attributes, std::string_view name, const std::string& label) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) return {};
  const Attribute& attribute = found->second;
  if (attribute.kind == Attribute::Kind::other) {
    reject("{}: its attribute '{}' must be numbers, and at most {} of them", label, name, Attribute::kMostNumbers);
  }
  std::vector<double> numbers = attribute.numbers;
  if (!parse_numbers(attribute.text, numbers)) {
    reject("{}: its attribute '{}' is the text '{}', which is not clearly numbers. Store it as numbers", label, name,
           attribute.text);
  }
  return numbers;
}

}  // namespace tutti::io
