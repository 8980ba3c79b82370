#include "io/weights/weight_rules.h"

#include <numeric>

namespace tutti {
namespace {

NamePattern pattern_of(const Setting& entry, const std::string& key) {
  return {entry.value().key, entry.value().where, key};
}

std::vector<WeightRules::Rename> read_renames(const Setting& map) {
  std::vector<WeightRules::Rename> renames;
  for (const Setting& entry : map.entries("{name_in_the_file: name_in_the_model}")) {
    renames.push_back({pattern_of(entry, "init.rename"), entry.text()});
    if (std::ranges::count(renames.back().to, '*') > std::ranges::count(entry.value().key, '*')) {
      entry.complain("has more stars in the new name than in the old one");
    }
  }
  return renames;
}

std::vector<WeightRules::Transpose> read_transposes(const Setting& setting) {
  const std::string key = "init.transpose";
  std::vector<WeightRules::Transpose> transposes;
  if (setting.value().kind != Value::Kind::map) {
    for (const NamePattern& pattern : read_patterns(setting, key)) transposes.push_back({pattern, {1, 0}});
    return transposes;
  }
  for (const Setting& entry : setting.entries("{name: [1, 0]}")) {
    const Shape axes = entry.integers(0);
    Shape all(axes.size());
    std::iota(all.begin(), all.end(), 0);
    if (!std::ranges::is_permutation(axes, all)) entry.complain("must name each axis once, from 0, as in [3, 2, 0, 1]");
    transposes.push_back({pattern_of(entry, key), axes});
  }
  return transposes;
}

}  // namespace

WeightRules read_weight_rules(const Setting& init) {
  init.allow({"weights", "rename", "transpose", "skip"});
  WeightRules rules;
  if (const auto renames = init.find("rename")) rules.renames = read_renames(*renames);
  if (const auto transposes = init.find("transpose")) rules.transposes = read_transposes(*transposes);
  if (const auto skipped = init.find("skip")) rules.skipped = read_patterns(*skipped, "init.skip");
  if (!init.find("weights") && rules.renames.size() + rules.transposes.size() + rules.skipped.size() > 0) {
    init.complain("has rules for a weights file, but no 'weights'; give the file's path, or remove init");
  }
  return rules;
}

}  // namespace tutti
