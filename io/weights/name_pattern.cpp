#include "io/weights/name_pattern.h"

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti {

std::optional<std::vector<std::string_view>> NamePattern::match(std::string_view name) const {
  std::string_view pattern = text_;
  std::vector<std::string_view> parts;
  for (bool after_star = false;; after_star = true) {
    const std::string_view literal = pattern.substr(0, pattern.find('*'));
    const bool is_last = literal.size() == pattern.size();
    const auto fits_at = [&](std::size_t start) {
      const std::size_t end = start + literal.size();
      return name.substr(start).starts_with(literal) && (!is_last || end == name.size() || name[end] == '.');
    };
    std::size_t start = 0;
    for (; !fits_at(start); ++start) {
      if (!after_star || start == name.size()) return std::nullopt;
    }
    if (after_star) parts.push_back(name.substr(0, start));
    name.remove_prefix(start + literal.size());
    if (is_last) break;
    pattern.remove_prefix(literal.size() + 1);
  }
  parts.push_back(name);
  return parts;
}

std::optional<std::string> NamePattern::replace(std::string_view name, std::string_view replacement) const {
  const auto parts = match(name);
  if (!parts) return std::nullopt;
  std::string result;
  for (std::size_t star = 0; const char letter : replacement) {
    result += letter == '*' ? parts->at(star++) : std::string_view(&letter, 1);
  }
  return result.append(parts->back());
}

void NamePattern::require_match(const std::vector<std::string>& names, std::string_view candidates) const {
  if (std::ranges::any_of(names, [&](const std::string& name) { return matches(name); })) return;
  const std::string hint = names.empty() ? "" : fmt::format(" (the nearest is '{}')", nearest(text_, names));
  reject("{}: {} has '{}', which matches none of {}{}. Correct or remove it", where_, key_, text_, candidates, hint);
}

NamePatterns read_patterns(const Setting& setting, const std::string& key) {
  NamePatterns patterns;
  for (const Setting& item : setting.value().kind == Value::Kind::list ? setting.items() : std::vector{setting}) {
    patterns.emplace_back(item.text(), item.value().where, key);
  }
  return patterns;
}

bool any_matches(const NamePatterns& patterns, std::string_view name) {
  return std::ranges::any_of(patterns, [&](const NamePattern& pattern) { return pattern.matches(name); });
}

}  // namespace tutti
