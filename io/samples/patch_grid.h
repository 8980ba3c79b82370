#pragma once

#include "io/samples/source.h"

namespace tutti::io {

// Finds the fields that have the axes which patches are taken from, and tells their sources. Gives those axes' extents,
// by the sample from which on they hold. Rejects a sample that is smaller than a patch, and fields that disagree.
std::map<std::int64_t, PatchPoint> find_patch_grid(std::vector<Source>& sources, const std::vector<FieldSpec>& specs,
                                                   const PatchSpec& patches);

}  // namespace tutti::io
