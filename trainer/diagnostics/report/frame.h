#pragma once

#include <cstdint>
#include <string>

namespace tutti::page {

enum class Subject : std::uint8_t { run, comparison };

// The style and the scripts, around a page's data.
std::string framed(Subject subject, const std::string& data);

}  // namespace tutti::page
