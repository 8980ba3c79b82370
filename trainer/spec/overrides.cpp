#include "trainer/spec/overrides.h"

#include <array>
#include <charconv>
#include <sstream>

#include "io/formats/yaml/yaml.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

// Keys that say one thing in two ways, so that setting one drops the other.
constexpr std::array<std::array<std::string_view, 2>, 2> kAlternatives{
    {{"epochs", "iterations"}, {"batch_size", "batch_size_per_rank"}}};

Value& list_item(Value& list, const std::string& name, const std::string& where) {
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
  if (error != std::errc{} || end != name.data() + name.size() || index >= list.children.size()) {
    reject("{}: '{}' must be an index, from 0, into a list of {} items", where, name, list.children.size());
  }
  return *std::next(list.children.begin(), static_cast<std::ptrdiff_t>(index));
}

Value& map_entry(Value& map, const std::string& key, const std::string& where) {
  if (map.kind == Value::Kind::null) map.kind = Value::Kind::map;
  if (map.kind != Value::Kind::map) reject("{}: '{}' is a single value, with no key '{}'", where, map.text, key);
  Value* entry = map.find(key);
  return entry != nullptr ? *entry : map.children.emplace_back(Value::empty(Value::Kind::null, where, key));
}

}  // namespace

void apply_override(Value& document, const std::string& assignment) {
  const std::string where = "--set " + assignment;
  const std::size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) reject("{}: write KEY=VALUE, as in optimizer.lr=0.01", where);

  Value* parent = &document;
  Value* target = &document;
  std::istringstream path(assignment.substr(0, equals));
  for (std::string name; std::getline(path, name, '.');) {
    if (parent->key == "losses" || (parent == &document && target->key == "loss")) target->expand_scalar("type");
    if (parent->kind == Value::Kind::list) target->expand_scalar();  // a layer in its short form
    if (parent == &document && target->key == "profile") target->expand_scalar("enabled");
    parent = target;
    target = parent->kind == Value::Kind::list ? &list_item(*parent, name, where) : &map_entry(*parent, name, where);
  }

  Value value = parse_yaml_value(assignment.substr(equals + 1), where);
  value.key = target->key;
  if (value.kind == Value::Kind::null && parent->kind == Value::Kind::list) {
    parent->children.remove_if([&](const Value& item) { return &item == target; });
    return;
  }
  for (const auto& [first, second] : kAlternatives) {
    if (value.kind != Value::Kind::null && (value.key == first || value.key == second)) {
      parent->erase(value.key == first ? second : first);
    }
  }
  *target = std::move(value);
}

}  // namespace tutti
