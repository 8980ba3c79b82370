#include "trainer/run/output/run_changes.h"

#include <fmt/core.h>

#include <array>
#include <map>
#include <span>

#include "io/formats/yaml/walk.h"
#include "trainer/spec/field_specs.h"
#include "trainer/spec/sync_spec.h"

namespace tutti {
namespace {

using Leaves = std::map<std::string, std::string>;

constexpr const char* kAbsent = "(none)";
// What it means to change a key.
enum class Effect : std::uint8_t { free, length, tuning, breaking };

struct Rule {
  Effect effect;
  std::vector<std::string> keys;  // as NamePattern takes them
};

// The first rule that covers a key applies. Any other key is breaking.
Effect effect_of(const std::string& path) {
  static const std::vector<Rule> rules{
      {Effect::breaking, {"data.validation.fraction", "data.validation.by"}},  // they change the training samples too
      {Effect::tuning,
       {"train.metric", "train.goal", "metrics", "data.validation", "data.extra_validation", "loss.weight",
        "losses.*.weight"}},
      {Effect::tuning, {"train.on_nan", "train.validate_every", "train.early_stopping.min_delta", "gpu.tf32"}},
      {Effect::length, {"train.epochs", "train.iterations", "train.early_stopping"}},
      {Effect::free,
       {"device",
        "gpu",
        "train",
        "checkpoint",
        "log",
        "profile",
        "output",
        "losses.*.name",
        "model.file",
        "data.train",
        "data.prefetch",
        "data.memory",
        "data.threads",
        "data.conventions",
        "data.imported",
        "data.sample_shapes",
        "data.split_rows",
        "sync.shared_memory",
        "sync.timeout",
        "sync.overlap",
        "sync.shard_optimizer"}},
      {Effect::tuning,
       {"precision", "schedule", "sync", "data.augment", "optimizer.lr", "optimizer.weight_decay", "optimizer.no_decay",
        "optimizer.clip_norm", "optimizer.betas", "optimizer.eps", "optimizer.alpha", "optimizer.nesterov",
        "optimizer.groups", "optimizer.layer_decay", "optimizer.adjust_lr_fn", "optimizer.ns_steps"}}};
  for (const auto& [effect, keys] : rules) {
    for (const std::string& key : keys) {
      if (NamePattern(key, "", "").matches(path)) return effect;
    }
  }
  return Effect::breaking;
}

// As above, but for a key that comes or goes.
Effect effect_of(const std::string& path, const std::string& old, const std::string& now) {
  if (path == "train.early_stopping.min_delta" && (now == kAbsent || (old == kAbsent && std::stod(now) == 0))) {
    return Effect::length;
  }
  if (path.starts_with("ema.")) return old == kAbsent || now == kAbsent ? Effect::breaking : Effect::tuning;
  if (path.starts_with("init.") && now == kAbsent) return Effect::free;
  // Values that an earlier release took for numbers may be known as missing now.
  const bool is_fill = NamePattern("data.*.fill", "", "").matches(path) && !path.starts_with("data.augment.");
  return is_fill && old == kAbsent ? Effect::tuning : effect_of(path);
}

void collect(const Value& value, const std::string& path, Leaves& leaves) {
  walk(value, path, [&](const std::string& key, const Value& each) {
    if (each.kind == Value::Kind::scalar) leaves[key] = each.text;
    return true;
  });
}

// With the metrics as a map by name, since their order means nothing.
Value with_named_metrics(Value document) {
  Value* metrics = document.find("metrics");
  if (metrics == nullptr || metrics->kind != Value::Kind::list) return document;
  metrics->kind = Value::Kind::map;
  for (Value& metric : metrics->children) {
    const Value* name = metric.find("name");
    metric.key = (name != nullptr && name->kind == Value::Kind::scalar ? name : metric.find("type"))->text;
    metric.erase("name");
  }
  return document;
}

Leaves leaves_of(const Value& document) {
  Leaves leaves;
  collect(with_named_metrics(document), "", leaves);
  return leaves;
}

const Value* child_of(const Value* map, std::string_view key) { return map == nullptr ? nullptr : map->find(key); }

// What train.metric names.
struct Choice {
  Leaves settings;  // all that its value depends on, but for data.validation
  bool is_of_main_set = true;
};

Choice choice_of(const Value& given) {
  const Value document = with_named_metrics(given);
  const Value* chosen = child_of(document.find("train"), "metric");
  std::string name = chosen != nullptr ? chosen->text : "loss";
  Choice choice;
  choice.settings["name"] = name;
  const auto head = [&] { return name.substr(0, name.find('/')); };
  if (const Value* set = child_of(child_of(document.find("data"), "extra_validation"), head())) {
    collect(*set, "set", choice.settings);
    choice.is_of_main_set = false;
    name.erase(0, set->key.size() + 1);
  }
  if (const Value* metric = child_of(document.find("metrics"), head())) {
    for (const Value& option : metric->children) {
      if (option.key != "by") collect(option, "metric." + option.key, choice.settings);  // which only adds parts
    }
  } else if (name == "loss") {
    for (const auto& [path, text] : leaves_of(given)) {
      if (path == "loss.weight" || NamePattern("losses.*.weight", "", "").matches(path)) choice.settings[path] = text;
    }
  }
  return choice;
}

// Takes a key from the earlier job if both its run file and the present one leave that to the data.
void inherit(const std::string& key, Value& now, Value& earlier, Value* given, std::string_view open_word = "auto") {
  const auto is_open = [&](Value& map) {
    const Value* value = map.find(key);
    const bool is_absent = value == nullptr || value->kind == Value::Kind::null;
    return is_absent ? open_word == "auto" : value->text == open_word;
  };
  const Value* found = earlier.find(key);
  if (found == nullptr || !is_open(now) || (given != nullptr && !is_open(*given))) return;
  if (Value* own = now.find(key)) {
    *own = *found;
  } else {
    now.children.push_back(*found);
  }
}

// Takes whatever the present run file does not have under a key, at any depth.
void inherit_entries(const std::string& key, Value& now, Value& earlier) {
  inherit(key, now, earlier, nullptr);
  Value* own = now.find(key);
  Value* found = earlier.find(key);
  if (found == nullptr || own->kind != Value::Kind::map || found->kind != Value::Kind::map) return;
  for (const Value& entry : found->children) inherit_entries(entry.key, *own, *found);
}

Value* find_field(Value& data, const std::string& name) {
  Value* fields = data.find("fields");
  return (fields != nullptr ? *fields : data).find(name);
}

}  // namespace

RunChanges compare_runs(const Value& earlier, const Value& now, bool knows_validation) {
  Leaves before = leaves_of(earlier);
  Leaves after = leaves_of(now);
  for (const auto& [path, text] : before) after.try_emplace(path, kAbsent);
  RunChanges changes;
  const Choice choice = choice_of(now);
  changes.follows_validation = choice.is_of_main_set;
  changes.rescores = choice.settings != choice_of(earlier).settings;
  for (const auto& [path, text] : after) {
    const std::string& old = before.try_emplace(path, kAbsent).first->second;
    if (old == text || (knows_validation && path.starts_with("data.validation"))) continue;
    const Effect effect = effect_of(path, old, text);
    if (effect == Effect::free) continue;
    if (path.starts_with("data.validation")) changes.note_other_validation();
    // Where a goal may be left out, it can only repeat what is known.
    changes.rescores |= path == "train.goal" && old != kAbsent && text != kAbsent;
    (effect == Effect::breaking ? changes.breaking : (effect == Effect::length ? changes.length : changes.tuning))
        .push_back(fmt::format("{}: {} -> {}", path, old, text));
  }
  return changes;
}

void inherit_measurements(Value& now, Value& earlier, Value& given) {
  Value& data = *now.find("data");
  Value& before = *earlier.find("data");
  Value* asked = &given == &earlier ? nullptr : given.find("data");
  if (data.find("shuffle")->text == before.find("shuffle")->text) {
    for (const char* key : {"shuffle_window", "shuffle_block", "shuffle_lanes", "shuffle_ranks"})
      inherit(key, data, before, asked);
  }
  for (const Setting& section : field_sections({data, "data"})) {
    Value& field = section.value();
    Value* found = find_field(before, field.key);
    if (found == nullptr) continue;
    Value* left_open = asked == nullptr ? nullptr : find_field(*asked, field.key);
    for (const char* key : {"mean", "std", "classes", "dimensions"}) inherit(key, field, *found, left_open);
    inherit("fill", field, *found, left_open, "mean");
    // Its statistics keep their axis.
    if (Value* axis = field.find("channel_axis"); axis->where == kImpliedByModel)
      axis->text = found->find("channel_axis")->text;
  }
  inherit_entries("conventions", data, before);
  // It keeps its held-out samples too. One that recorded its rows but no split_seed drew them with its seed.
  if (before.find("split_rows") != nullptr)
    std::ignore = Setting(before, "").get("split_seed", earlier.find("seed")->text);
  for (const char* key : {"split_rows", "split_seed"}) inherit(key, data, before, nullptr);

  const auto max_share = [](Value& document) {
    const Value* share = document.find("sync")->find("max_share");
    return share == nullptr ? "" : share->text;
  };
  if (!max_share(now).empty() && (&given == &earlier || max_share(given) == max_share(now))) {
    record_period(*now.find("sync"), earlier.find("sync")->find("every")->text);
  }
}

}  // namespace tutti
