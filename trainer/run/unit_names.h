#pragma once

#include <string>

namespace tutti {

// Whether two `units` attributes are spellings of one unit, as "m/s" and "m s**-1" are. It converts nothing.
bool is_same_unit(const std::string& first, const std::string& second);

}  // namespace tutti
