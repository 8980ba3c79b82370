#include "trainer/diagnostics/report/run_settings.h"

#include "io/checkpoint/run_files.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

void flatten(const std::string& key, const Value& value, RunSettings::Entries& entries) {
  const auto is_map = [](const Value& each) { return each.kind == Value::Kind::map; };
  if (value.kind == Value::Kind::scalar) {
    entries.emplace_back(key, value.text);
  } else if (is_map(value) ? value.children.empty() : std::ranges::none_of(value.children, is_map)) {
    const std::string text = to_yaml(value);
    entries.emplace_back(key, text.substr(0, text.size() - 1));
  } else {
    for (std::size_t index = 0; const Value& child : value.children) {
      const std::string name = is_map(value) ? child.key : std::to_string(index++);
      flatten(key.empty() ? name : fmt::format("{}.{}", key, name), child, entries);
    }
  }
}

}  // namespace

RunSettings::RunSettings(const std::filesystem::path& output) {
  try {
    flatten("", read_yaml_file(run_file(output)), entries_);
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
