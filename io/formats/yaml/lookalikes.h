#pragma once

#include <string>
#include <string_view>

// Characters that web pages and word processors put in place of YAML's own, and that nobody can tell by looking.
namespace tutti {

struct Lookalike {
  std::string bytes;
  std::string name;  // "a no-break space (U+00A0)"

  explicit operator bool() const { return !bytes.empty(); }
};

Lookalike first_lookalike(std::string_view text);

// Only one that stands where a space or a quote would have meant something: within a name, it is part of the name.
Lookalike misplaced_lookalike(std::string_view unquoted_value);

// With invisible characters as escapes, such as \u00a0.
std::string revealed(std::string_view text);

}  // namespace tutti
