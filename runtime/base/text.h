#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += fmt::format("{}{}", before, item);
    before = separator;
  }
  return text;
}

// "a, b, c, d, e, f and 3 more"
std::string first_few(std::vector<std::string> names);

// "1.5 MiB"
std::string format_bytes(std::size_t bytes);

// "1,234,567"
std::string format_count(std::int64_t count);

// The candidate that takes the fewest edits to reach from `word`; empty if there is none.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

// The same on every machine and in every release: initial weights and dropout depend on it.
std::uint64_t stable_hash(std::string_view text);

// What errno says.
std::string last_system_error();

}  // namespace tutti
