#include "trainer/checkpoint/run_changes.h"

#include <fmt/core.h>

#include <array>
#include <map>
#include <span>

namespace tutti {
namespace {

using Leaves = std::map<std::string, std::string>;

constexpr std::array kFree{
    "device",        "gpu",         "train",        "checkpoint",         "log",         "output", "data.train",
    "data.prefetch", "data.memory", "data.threads", "sync.shared_memory", "sync.timeout"};
constexpr std::array kTuning{"init",
                             "precision",
                             "schedule",
                             "sync",
                             "data.validation",
                             "data.augment",
                             "optimizer.lr",
                             "optimizer.weight_decay",
                             "optimizer.no_decay",
                             "optimizer.clip_norm",
                             "optimizer.betas",
                             "optimizer.eps",
                             "optimizer.alpha",
                             "optimizer.nesterov"};

void collect(const Value& value, const std::string& path, Leaves& leaves) {
  if (value.kind == Value::Kind::scalar) leaves[path] = value.text;
  std::size_t index = 0;
  for (const Value& child : value.children) {
    const std::string name = value.kind == Value::Kind::map ? child.key : std::to_string(index++);
    collect(child, path.empty() ? name : fmt::format("{}.{}", path, name), leaves);
  }
}

Leaves leaves_of(const Value& document) {
  Leaves leaves;
  collect(document, "", leaves);
  return leaves;
}

bool is_under(const std::string& path, std::span<const char* const> keys) {
  return std::ranges::any_of(keys, [&](const std::string& key) { return path == key || path.starts_with(key + "."); });
}

}  // namespace

RunChanges compare_runs(const Value& earlier, const Value& now) {
  Leaves before = leaves_of(earlier);
  Leaves after = leaves_of(now);
  for (const auto& [path, text] : before) after.try_emplace(path, "(none)");
  RunChanges changes;
  for (const auto& [path, text] : after) {
    const std::string& old = before.try_emplace(path, "(none)").first->second;
    if (old == text || is_under(path, kFree)) continue;
    auto& list = is_under(path, kTuning) ? changes.tuning : changes.breaking;
    list.push_back(fmt::format("{}: {} -> {}", path, old, text));
  }
  return changes;
}

void inherit_measurements(Value& now, Value& earlier) {
  const auto inherit = [](Value& own, Value& old, std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      const Value* given = own.find(key);
      const Value* found = old.find(key);
      if (found == nullptr || (given != nullptr && given->kind != Value::Kind::null && given->text != "auto")) continue;
      own.erase(key);
      own.children.push_back(*found);
    }
  };
  Value& data = *now.find("data");
  Value& old_data = *earlier.find("data");
  if (data.find("shuffle")->text == old_data.find("shuffle")->text) {
    inherit(data, old_data, {"shuffle_window", "shuffle_block", "shuffle_lanes"});
  }
  for (const char* side : {"input", "target"})
    inherit(*data.find(side), *old_data.find(side), {"mean", "std", "classes"});
}

}  // namespace tutti
