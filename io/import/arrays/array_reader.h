#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "io/import/arrays/array_header.h"

namespace tutti::io {

// Gets whole values, and the fraction of the work that is done. A piece may be empty.
using ValueSink = std::function<void(std::span<const std::byte> values, double done)>;

// Rejects an array that has no samples or passes the limits.
void check_array(const ByteSource& source, const ArrayHeader& header);

// Streams all that follows a checked header: row-major, little-endian, and text as UTF-8. An array in Fortran order
// passes through a scratch file in `scratch_folder`.
void read_array(ByteSource& source, const ArrayHeader& header, const std::filesystem::path& scratch_folder,
                const ValueSink& sink);

}  // namespace tutti::io
