#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::io {

// As people count: "part-9" comes before "part-10".
bool naturally_before(std::string_view a, std::string_view b);

// Each entry is a file, a glob, or a .txt file with one of those on each line. Rejects one that gives no file.
std::vector<std::string> expand_files(const std::vector<std::string>& entries);

}  // namespace tutti::io
