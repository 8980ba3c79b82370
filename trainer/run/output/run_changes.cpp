#include "trainer/run/output/run_changes.h"

#include <fmt/core.h>

#include <array>
#include <map>
#include <span>

#include "trainer/spec/data_spec.h"
#include "trainer/spec/sync_spec.h"

namespace tutti {
namespace {

using Leaves = std::map<std::string, std::string>;

constexpr const char* kAbsent = "(none)";
constexpr std::array kFree{"device",
                           "gpu",
                           "train",
                           "checkpoint",
                           "log",
                           "profile",
                           "output",
                           "data.train",
                           "data.prefetch",
                           "data.memory",
                           "data.threads",
                           "sync.shared_memory",
                           "sync.timeout",
                           "sync.overlap",
                           "sync.shard_optimizer",
                           "data.imported",
                           "data.sample_shapes",
                           "data.split_rows"};
constexpr std::array kScoring{"train.metric", "data.validation"};
constexpr std::array kValidation{"data.validation"};
constexpr std::array kFill{"data.input.fill", "data.target.fill"};
constexpr std::array kLength{"train.epochs", "train.iterations", "train.early_stopping"};
constexpr std::array kTuningAmongFree{"train.on_nan", "train.early_stopping.min_delta", "gpu.tf32"};
constexpr std::array kTuning{"train.metric",       "precision",           "schedule",        "sync",
                             "data.validation",    "data.augment",        "optimizer.lr",    "optimizer.weight_decay",
                             "optimizer.no_decay", "optimizer.clip_norm", "optimizer.betas", "optimizer.eps",
                             "optimizer.alpha",    "optimizer.nesterov"};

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

RunChanges compare_runs(const Value& earlier, const Value& now, bool knows_validation) {
  Leaves before = leaves_of(earlier);
  Leaves after = leaves_of(now);
  for (const auto& [path, text] : before) after.try_emplace(path, kAbsent);
  RunChanges changes;
  for (const auto& [path, text] : after) {
    const std::string& old = before.try_emplace(path, kAbsent).first->second;
    const bool is_free =
        (is_under(path, kFree) && !is_under(path, kScoring)) || (path.starts_with("init.") && text == kAbsent);
    if (old == text || (knows_validation && is_under(path, kValidation))) continue;
    const std::string change = fmt::format("{}: {} -> {}", path, old, text);
    const bool is_new_default = old == kAbsent && path == "train.early_stopping.min_delta" && std::stod(text) == 0;
    // Values that an earlier release took for numbers may be known as missing now.
    const bool is_first_fill = old == kAbsent && is_under(path, kFill);
    if ((is_under(path, kTuningAmongFree) && text != kAbsent && !is_new_default) || is_first_fill) {
      changes.tuning.push_back(change);
    } else if (path == "data.validation.fraction") {
      changes.breaking.push_back(change);  // it changes the training samples too
    } else if (is_under(path, kLength)) {
      changes.length.push_back(change);
    } else if (!is_free) {
      changes.rescores |= is_under(path, kScoring);
      (is_under(path, kTuning) ? changes.tuning : changes.breaking).push_back(change);
    }
  }
  return changes;
}

void inherit_measurements(Value& now, Value& earlier, Value& given) {
  const auto is_open = [](const Value* value) {
    return value == nullptr || value->kind == Value::Kind::null || value->text == "auto";
  };
  const auto inherit = [&](const char* field, std::initializer_list<const char*> keys) {
    const auto in = [&](Value& document) {
      return field == nullptr ? document.find("data") : document.find("data")->find(field);
    };
    for (const char* key : keys) {
      const Value* found = in(earlier)->find(key);
      if (found == nullptr || !is_open(in(now)->find(key)) || (&given != &earlier && !is_open(in(given)->find(key))))
        continue;
      in(now)->erase(key);
      in(now)->children.push_back(*found);
    }
  };
  if (now.find("data")->find("shuffle")->text == earlier.find("data")->find("shuffle")->text) {
    inherit(nullptr, {"shuffle_window", "shuffle_block", "shuffle_lanes"});
  }
  for (const char* field : {"input", "target"}) inherit(field, {"mean", "std", "classes", "dimensions"});
  const auto fill_of = [](Value& document) { return document.find("data")->find("input")->find("fill"); };
  const auto is_mean = [&](Value& document) {
    return fill_of(document) != nullptr && fill_of(document)->text == "mean";
  };
  if (is_mean(now) && fill_of(earlier) != nullptr && (&given == &earlier || is_mean(given))) {
    *fill_of(now) = *fill_of(earlier);
  }
  inherit_data_choices(now, earlier);

  const auto max_share = [](Value& document) {
    const Value* share = document.find("sync")->find("max_share");
    return share == nullptr ? "" : share->text;
  };
  if (!max_share(now).empty() && (&given == &earlier || max_share(given) == max_share(now))) {
    record_period(*now.find("sync"), earlier.find("sync")->find("every")->text);
  }
}

}  // namespace tutti
