#pragma once

#include <string>
#include <vector>

#include "io/samples/listing.h"
#include "io/samples/source.h"

namespace tutti::io {

// Files, and what is looked for in them.
struct FileSet {
  std::vector<std::string> files;
  std::vector<std::size_t> fields;
  std::vector<std::size_t> columns;  // counted through the conditions, `by` and `weights`
};

// What some of a split's files hold. Those of the next files can be appended to each list.
struct Findings {
  std::vector<std::vector<Part>> parts;          // for each variable of each field
  std::vector<std::vector<std::int64_t>> units;  // for each set of files, the rows, groups or 1 of each file
  RuleColumns columns;

  void append(Findings more);
};

// The sets of files, and for each column the set that has it.
std::vector<FileSet> list_files(const std::vector<std::vector<std::string>>& entries,
                                const std::vector<FieldSpec>& specs, const SampleRules& rules);

// Opens this rank's share of each set.
Findings survey_share(const std::vector<FileSet>& sets, const std::vector<FieldSpec>& specs, const SampleRules& rules,
                      Sharers sharers);

[[noreturn]] void reject_counts(const std::string& first, std::int64_t first_count, const std::string& second,
                                std::int64_t second_count);

}  // namespace tutti::io
