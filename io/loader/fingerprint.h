#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/loader/split.h"

namespace tutti::io {

// Tells one data set from another, wherever and however it is stored: its size, and a checksum of each field's values
// and of its groups and weights.
// That covers a small field whole, and of a large one the first, middle and last samples. Checkpoints store it, so it
// must stay the same in every release. A supplier's values may differ from call to call, and are left out.
std::string fingerprint(const Split& split);

// Collective. One rank takes it of each copy of the files. Rejects copies that differ.
std::string common_fingerprint(const Split& train, Communicator& communicator);

// A checksum of the values in some rows.
struct Probe {
  Range rows;
  std::uint32_t checksum = 0;
};

// Looks much closer than a fingerprint, and so is for one rank to take. It too holds however the values are stored.
struct FieldProbes {
  std::int64_t rows = 0;
  std::vector<Probe> probes;
};

// They cover a field of up to 64 MiB whole. Of a larger one they cover as much, evenly spread, and some of each file.
FieldProbes take_probes(const Field& field);

// Says what is no longer as it was, with the file's name.
std::optional<std::string> find_change(const Field& field, const FieldProbes& earlier);

}  // namespace tutti::io
