#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "io/inspect/pairing.h"

// Pieces of the `data:` sections that are proposed.
namespace tutti::io {

inline constexpr std::int64_t kMostAutoChannels = 200'000;

using Keys = std::vector<std::string>;

// As YAML that reads back as this very text.
std::string as_yaml(std::string_view text);

// The file and its numbered siblings.
std::string pattern_of(const std::filesystem::path& path);

// The keys `samples` and `groups` for a dataset in each of many groups, as lines.
std::string group_keys(const DatasetEntry& dataset);

std::int64_t batch_size_for(std::int64_t values_in_sample);

bool may_lack_values(const VariableEntry& variable);

}  // namespace tutti::io
