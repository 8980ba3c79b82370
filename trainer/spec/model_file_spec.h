#pragma once

#include <filesystem>

#include "io/formats/yaml/setting.h"
#include "trainer/spec/loss_spec.h"

namespace tutti {

// Reads `model: {file: ...}` into `model`, which has the field names already, and records the file's checksum. A run
// file that has one takes the copy in the output folder.
void read_model_file(const Setting& section, const std::filesystem::path& output, ModelSpec& model);

// Those that the model file brings. Rejects a run file that has its own too.
std::vector<LossSpec> captured_losses(const Setting& run, const io::ModelFile& file);

}  // namespace tutti
