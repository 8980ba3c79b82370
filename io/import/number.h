#pragma once

#include <optional>
#include <string_view>

namespace tutti::io {

// A finite number, with '.' or ',' as its decimal `mark`. Thousands may be set apart by the other of the two, by
// spaces or by apostrophes.
std::optional<double> parse_number(std::string_view text, char mark);

inline bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }

// Whether a float gives back the number as it was written, such as 0.1 but not 1700000000.25.
bool fits_float(double value);

// Whether `text` is a whole number of which `value` has lost digits.
bool is_rounded_whole_number(std::string_view text, double value);

std::optional<bool> parse_truth(std::string_view text);

// Empty, or one of the words that programs write for a missing value.
bool is_missing(std::string_view text);

}  // namespace tutti::io
