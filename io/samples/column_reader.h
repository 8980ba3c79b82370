#pragma once

#include "io/formats/arrays/array_file.h"
#include "io/samples/column.h"
#include "io/samples/part.h"
#include "io/samples/sample_rules.h"

namespace tutti::io {

// Stored samples that one dataset may describe: a file's rows, the file itself, or one group.
struct Units {
  std::int64_t file = 0;
  std::string group;  // with a slash at its end, or empty
  std::int64_t count = 1;
  const Part* lead = nullptr;  // a field's dataset for them
  bool are_trajectories = false;
};

// Whether the file has the column, within `group`.
bool has_column(ArrayFile& file, const std::string& group, const ColumnSpec& column);

// 1 where the condition holds, and else 0.
ColumnPiece read_condition(ArrayFile& file, const Units& units, const Condition& condition);

// Numbers that are equal where the values are, also for texts and one-hot rows.
ColumnPiece read_keys(ArrayFile& file, const Units& units, const ColumnSpec& column);

ColumnPiece read_weights(ArrayFile& file, const Units& units, const ColumnSpec& column);

// The part's path without the field's dataset, and without a closing slash.
std::string group_of(const Part& part, const FieldSpec& spec);

// The datasets that may hold the lead's times, best first. They need not exist.
std::vector<std::string> clock_names(ArrayFile& file, const Units& units);

// It has no values if the file has no time coordinate. Rejects steps across what are plainly trajectories.
ColumnPiece read_clock(ArrayFile& file, const Units& units);

}  // namespace tutti::io
