#pragma once

#include <optional>
#include <string_view>

namespace tutti::io {

// A finite number, with '.' or ',' as its decimal `mark`. Thousands may be set apart by the other of the two, by
// spaces or by apostrophes.
std::optional<double> parse_number(std::string_view text, char mark);

inline bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }

std::optional<bool> parse_truth(std::string_view text);

// Empty, or one of the words that programs write for a missing value.
bool is_missing(std::string_view text);

}  // namespace tutti::io
