#pragma once

#include "io/loader/load_settings.h"
#include "io/samples/draws.h"
#include "io/samples/field.h"
#include "runtime/comm/communicator.h"

namespace tutti::io {

// Collective. Reads the field once, and keeps a fair choice of each sample's places that are not 0. Any number of ranks
// gives the same. Rejects having none in any sample.
ForegroundPlaces find_foreground(const Field& field, const Subset& subset, const LoadSettings& settings,
                                 Communicator& communicator);

}  // namespace tutti::io
