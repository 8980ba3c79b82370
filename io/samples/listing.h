#pragma once

#include "io/samples/column.h"
#include "io/samples/sample_list.h"

namespace tutti::io {

// What the rules need of the files.
struct RuleColumns {
  std::vector<std::vector<ColumnPiece>> clocks;  // for each set of files; none unless there are windows
  std::vector<std::vector<ColumnPiece>> conditions;
  std::vector<ColumnPiece> groups;
  std::vector<ColumnPiece> weights;
};

// Fills in which of the list's anchors have a sample, and what follows from that. Rejects having none; `label` names
// the data.
void list_samples(SampleList& list, const RuleColumns& columns, const std::string& label);

}  // namespace tutti::io
