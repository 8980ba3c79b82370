#include "io/files/unicode.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <memory>

#include "runtime/base/text.h"

namespace tutti::io {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

// What is not UTF-8 stays as it is.
std::string normalized(std::string_view text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t bytes =
      utf8proc_map(bytes_of(text), std::ssize(text), &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(result, std::free);
  return bytes < 0 ? std::string(text) : std::string(result, result + bytes);
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// The length of the blank that `has` finds at one end of a text, or 0.
template <class Has>
std::size_t blank_length(char edge, Has has) {
  if (static_cast<unsigned char>(edge) < 0x80) return edge == ' ' || (edge >= '\t' && edge <= '\r') ? 1 : 0;
  constexpr std::array<std::string_view, 6> kBlanks{"\u00A0", "\u2009", "\u200B", "\u202F", "\u3000", "\uFEFF"};
  const auto* blank = std::ranges::find_if(kBlanks, has);
  return blank == kBlanks.end() ? 0 : blank->size();
}

}  // namespace

Character first_character(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x80) return {text[0], 1};
  std::int32_t code = 0;
  const utf8proc_ssize_t bytes = utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  return bytes > 0 ? Character{code, static_cast<std::size_t>(bytes)} : Character{Character::kInvalid, 1};
}

bool is_ascii(std::string_view text) {
  unsigned char bits = 0;
  for (const char c : text) bits |= static_cast<unsigned char>(c);
  return bits < 0x80;
}

std::string composed(std::string_view text) {
  return is_ascii(text) ? std::string(text) : normalized(text, UTF8PROC_COMPOSE);
}

std::string folded(std::string_view text) {
  return normalized(text, UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);
}

std::string lower_case(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    if (character.bytes == 1) {
      result += text[0] >= 'A' && text[0] <= 'Z' ? static_cast<char>(text[0] - 'A' + 'a') : text[0];
    } else {
      std::array<utf8proc_uint8_t, 4> bytes{};
      const utf8proc_ssize_t count = utf8proc_encode_char(utf8proc_tolower(character.code), bytes.data());
      result.append(bytes.begin(), bytes.begin() + count);
    }
    text.remove_prefix(character.bytes);
  }
  return result;
}

std::string_view trimmed(std::string_view text) {
  for (std::size_t length = 1; length > 0 && !text.empty(); text.remove_prefix(length)) {
    length = blank_length(text.front(), [&](std::string_view blank) { return text.starts_with(blank); });
  }
  for (std::size_t length = 1; length > 0 && !text.empty(); text.remove_suffix(length)) {
    length = blank_length(text.back(), [&](std::string_view blank) { return text.ends_with(blank); });
  }
  return text;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    const bool reorders_text = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    if (code < 0x20 || code == 0x7F) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else if ((code >= 0x80 && code < 0xA0) || reorders_text || code == 0xFEFF || code == 0xFFFE || code == 0xFFFF) {
      result += fmt::format("\\u{:04x}", code);
    } else {
      result += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return result;
}

std::string excerpt(std::string_view text) {
  constexpr int kMostCharacters = 60;
  std::size_t end = 0;
  for (int i = 0; i < kMostCharacters && end < text.size(); ++i) end += first_character(text.substr(end)).bytes;
  return fmt::format("'{}{}'", printable(text.substr(0, end)), end < text.size() ? "..." : "");
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr std::size_t kMostNames = 12;
  std::vector<std::string> shown;
  for (std::size_t i = 0; i < std::min(names.size(), kMostNames); ++i) shown.push_back(excerpt(names[i]));
  const auto more = std::ssize(names) - std::ssize(shown);
  return join(shown) + (more > 0 ? fmt::format(" and {} more", format_count(more)) : "");
}

std::string glob_of(std::string_view text, std::string_view wildcard) {
  std::string pattern;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (wildcard.empty() || !is_digit(text[i])) {
      if (std::string_view("*?[\\").find(text[i]) != std::string_view::npos) pattern += '\\';
      pattern += text[i];
    } else if (i == 0 || !is_digit(text[i - 1])) {
      pattern += wildcard;
    }
  }
  return pattern;
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '.' || c == '_' || c == '-';
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

}  // namespace tutti::io
