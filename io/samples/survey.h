#pragma once

#include <string>
#include <vector>

#include "io/samples/source.h"
#include "runtime/comm/communicator.h"

// Finds a split's samples and where they are stored. It reads no values but those that the rules go by.
namespace tutti::io {

// For each field, its files, globs and lists.
using FileEntries = std::vector<std::vector<std::string>>;

// Rejects fields that differ in their number of samples.
Sources survey(FileEntries entries, std::vector<FieldSpec> specs, const SampleRules& rules);

// Collective. The ranks that see the same files each open a share of them.
Sources survey(FileEntries entries, std::vector<FieldSpec> specs, const SampleRules& rules, Communicator& communicator);

}  // namespace tutti::io
