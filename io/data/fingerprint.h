#pragma once

#include <string>

#include "io/data/split.h"

namespace tutti::io {

// Tells one data set from another, wherever and however it is stored: its size, and a checksum of each field's values.
// That covers a small field whole, and of a large one the first, middle and last samples. Checkpoints store it, so it
// must stay the same in every release. A supplier's values may differ from call to call, and are left out.
std::string fingerprint(const Split& split);

}  // namespace tutti::io
