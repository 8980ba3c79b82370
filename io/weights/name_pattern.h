#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/yaml/setting.h"

namespace tutti {

// Picks layers or tensors by a whole name or by its leading dotted parts: `fc` matches `fc.weight`, but not `fc2`.
// A `*` stands for any text, and takes as little as it can.
class NamePattern {
 public:
  // `key` is the run file's, for messages.
  NamePattern(std::string text, std::string where, std::string key)
      : text_(std::move(text)), where_(std::move(where)), key_(std::move(key)) {}

  [[nodiscard]] bool matches(std::string_view name) const { return match(name).has_value(); }

  // The name with `replacement` in place of the matched parts. Its stars take the text of the pattern's, in order.
  [[nodiscard]] std::optional<std::string> replace(std::string_view name, std::string_view replacement) const;

  // A pattern that picks nothing is a mistake that would otherwise go unseen. `candidates` says what `names` are.
  void require_match(const std::vector<std::string>& names, std::string_view candidates) const;

 private:
  // What each star took, then the rest of the name.
  [[nodiscard]] std::optional<std::vector<std::string_view>> match(std::string_view name) const;

  std::string text_, where_, key_;
};

using NamePatterns = std::vector<NamePattern>;

// One pattern, or a list of any length.
NamePatterns read_patterns(const Setting& setting, const std::string& key);

bool any_matches(const NamePatterns& patterns, std::string_view name);

}  // namespace tutti
