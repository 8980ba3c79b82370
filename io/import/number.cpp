#include "io/import/number.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string>

#include "io/files/unicode.h"

namespace tutti::io {
namespace {

constexpr std::size_t kLongestNumber = 1100;  // a double, written out in full
constexpr double kFirstGapInDoubles = 0x1p53;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::size_t leading_digits(std::string_view text) { return std::ranges::find_if_not(text, is_digit) - text.begin(); }

std::optional<double> parse_plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (end != text.end() || error == std::errc::invalid_argument) return std::nullopt;
  if (error == std::errc::result_out_of_range) value = std::strtod(std::string(text).c_str(), nullptr);  // maybe 0
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

// Moves the digits before the decimal mark to `plain`. Fails on groups that cannot be thousands.
bool take_whole_part(std::string_view& text, char mark, std::string& plain) {
  const std::size_t first = leading_digits(text);
  const bool may_group = first >= 1 && first <= 3 && text[0] != '0';
  plain += text.substr(0, first);
  text.remove_prefix(first);
  const std::array<std::string_view, 7> gaps{mark == '.' ? "," : ".", " ", "'", "\u00A0", "\u2009", "\u202F", "\u2019"};
  const auto* gap = std::ranges::find_if(gaps, [&](std::string_view each) { return text.starts_with(each); });
  if (gap == gaps.end()) return true;
  while (take(text, *gap)) {
    if (!may_group || leading_digits(text) != 3) return false;
    plain += text.substr(0, 3);
    text.remove_prefix(3);
  }
  return text.empty() || text[0] == mark;
}

}  // namespace

std::optional<double> parse_number(std::string_view text, char mark) {
  if (text.empty() || text.size() > kLongestNumber) return std::nullopt;
  if (mark == '.' || text.find('.') == std::string_view::npos) {
    if (const std::optional<double> value = parse_plain(text)) return value;
  }
  std::string plain = take(text, "-") || take(text, "\u2212") ? "-" : "";
  if (plain.empty()) take(text, "+");
  if (text.empty() || (!is_digit(text[0]) && text[0] != mark) || !take_whole_part(text, mark, plain)) {
    return std::nullopt;
  }
  if (take(text, {&mark, 1})) plain += '.';
  return parse_plain(plain.append(text));
}

bool fits_float(double value) {
  if (std::abs(value) > std::numeric_limits<float>::max()) return false;
  const auto narrow = static_cast<float>(value);
  if (narrow == value || std::isnan(value)) return true;
  if (value == std::trunc(value) && std::abs(value) < kFirstGapInDoubles) return false;
  std::array<char, 32> text{};
  const char* end = std::to_chars(text.begin(), text.end(), narrow, std::chars_format::scientific).ptr;
  return parse_plain({text.data(), end}) == value;
}

bool is_rounded_whole_number(std::string_view text, double value) {
  if (!(std::abs(value) >= kFirstGapInDoubles)) return false;
  if (!take(text, "-")) take(text, "+");
  return leading_digits(text) == text.size() && !text.ends_with(fmt::format("{:.0f}", std::abs(value)));
}

std::optional<bool> parse_truth(std::string_view text) {
  if (text.size() != 4 && text.size() != 5) return std::nullopt;
  const std::string word = lower_case(text);
  return word == "true" || word == "false" ? std::optional(word == "true") : std::nullopt;
}

bool is_missing(std::string_view text) {
  constexpr std::array kWords{"",     "na",   "n/a",  "n.a.", "n.a", "#n/a", "#na", "<na>",    "nan",    "-nan",
                              "+nan", "null", "none", "?",    "-",   ".",    "\\n", "1.#qnan", "-1.#ind"};
  return text.size() <= 7 && std::ranges::count(kWords, lower_case(text)) > 0;
}

}  // namespace tutti::io
