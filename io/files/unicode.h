#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Text that comes out of users' files. All of it is UTF-8, or should be.
namespace tutti::io {

struct Character {
  static constexpr std::int32_t kInvalid = -1;

  std::int32_t code;
  std::size_t bytes;  // 1 if it is invalid
};

// `text` is not empty.
Character first_character(std::string_view text);

bool is_ascii(std::string_view text);

// With accents joined to their letters (NFC), so that macOS's spelling equals everyone else's.
std::string composed(std::string_view text);

// Without differences of case or width (NFKC, case-folded), for finding names that look alike.
std::string folded(std::string_view text);

std::string lower_case(std::string_view text);

// Without the blanks at its ends, invisible ones included.
std::string_view trimmed(std::string_view text);

// Safe for a terminal: control characters and invalid bytes become escapes, which YAML's double quotes share.
std::string printable(std::string_view text);

// Printable, cut to a length that suits a message, and in quotes.
std::string excerpt(std::string_view text);

// Excerpts of the first few, and how many more there are.
std::string some_of(const std::vector<std::string>& names);

// A glob that matches the text. With a `wildcard`, that stands in for each run of digits.
std::string glob_of(std::string_view text, std::string_view wildcard = {});

// As one word of a command line, in quotes if it needs them.
std::string shell_word(std::string_view text);

}  // namespace tutti::io
