#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/samples/field_spec.h"
#include "runtime/comm/communicator.h"

// Finds where a split's samples are stored, and reads none of them.
namespace tutti::io {

class Source;

// One for each field.
using Sources = std::vector<std::shared_ptr<const Source>>;

// For each field, its files, globs and lists.
using FileEntries = std::vector<std::vector<std::string>>;

// Rejects fields that differ in their number of samples.
Sources survey(const FileEntries& entries, const std::vector<FieldSpec>& specs);

// Collective. Each of a node's ranks opens a share of the files.
Sources survey(const FileEntries& entries, const std::vector<FieldSpec>& specs, Communicator& communicator);

}  // namespace tutti::io
