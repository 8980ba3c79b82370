#pragma once

#include <filesystem>
#include <vector>

#include "trainer/run/run_data.h"

namespace tutti {

// Those that the entries name, the lists among them, and the sources of virtual datasets.
std::vector<std::filesystem::path> files_read(const io::FileEntries& entries, const io::Sources& sources);

// Rejects an --out that would replace one of the inputs, or without `overwrite` anything. Creates its folder.
void prepare_destination(const std::string& out, bool overwrite, const std::vector<std::filesystem::path>& inputs);

// In lower case: ".csv".
std::string extension_of(const std::string& out);

}  // namespace tutti
