#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <string>
#include <string_view>

namespace tutti {

// A node of a YAML document, with where it was written.
struct Value {
  enum class Kind : std::uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string where;  // "run.yaml:12", or the --set flag
  std::string key;    // in its parent map
  std::string text;
  bool is_text = false;       // read as text, so it must be written back as text even if it looks like a number
  std::list<Value> children;  // a list, so that references survive new keys

  static Value empty(Kind kind, std::string where, std::string key = {}) {
    return {kind, std::move(where), std::move(key), {}, false, {}};
  }

  Value* find(std::string_view name) {
    const auto child = std::ranges::find(children, name, &Value::key);
    return kind != Kind::map || child == children.end() ? nullptr : &*child;
  }

  [[nodiscard]] const Value* find(std::string_view name) const { return const_cast<Value*>(this)->find(name); }

  void erase(std::string_view name) {
    children.remove_if([&](const Value& child) { return child.key == name; });
  }

  // Turns the short form `name` into {name: {}}, or with `under`, into {under: name}.
  void expand_scalar(const std::string& under = {}) {
    if (kind != Kind::scalar) return;
    Value child = under.empty() ? empty(Kind::map, where, text) : empty(Kind::scalar, where, under);
    if (!under.empty()) child.text = text;
    kind = Kind::map;
    children.push_back(std::move(child));
  }
};

}  // namespace tutti
