#pragma once

#include <vector>

#include "io/samples/column.h"

namespace tutti::io {

// The anchors at which time does not simply go on from the one before, ascending: after a gap, and in a new file that
// is not shown to continue the last. `series` are the stretches to look at, each with a usual step of its own.
//
// Rejects time that stands still or runs backwards within a file, and files that overlap. Only anchors that `pass`
// count for that; without any, all do.
std::vector<std::int64_t> find_gaps(const Column& clock, const std::vector<Range>& series,
                                    const std::vector<char>& pass);

// Rejects variables whose times do not agree.
void check_same_times(const Column& first, const Column& second);

}  // namespace tutti::io
