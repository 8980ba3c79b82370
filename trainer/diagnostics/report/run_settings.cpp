#include "trainer/diagnostics/report/run_settings.h"

#include "io/checkpoint/run_files.h"
#include "io/formats/yaml/walk.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/error.h"

namespace tutti {

RunSettings::RunSettings(const std::filesystem::path& output) {
  const auto is_map = [](const Value& each) { return each.kind == Value::Kind::map; };
  try {
    walk(read_yaml_file(run_file(output)), "", [&](const std::string& key, const Value& value) {
      if (is_map(value) ? !value.children.empty() : std::ranges::any_of(value.children, is_map)) return true;
      const std::string text = value.kind == Value::Kind::scalar ? value.text + "\n" : to_yaml(value);
      entries_.emplace_back(key, text.substr(0, text.size() - 1));
      return false;
    });
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the metrics are worth a page without it
  }
}

std::string RunSettings::value(std::string_view key) const {
  const auto entry = std::ranges::find(entries_, key, &Entries::value_type::first);
  return entry == entries_.end() ? "" : entry->second;
}

RunSettings::Entries RunSettings::under(std::string_view key) const {
  Entries some;
  std::ranges::copy_if(entries_, std::back_inserter(some), [&](const auto& entry) {
    return entry.first.starts_with(key) && (entry.first.size() == key.size() || entry.first[key.size()] == '.');
  });
  return some;
}

}  // namespace tutti
