#pragma once

#include <string>

#include "io/formats/yaml/value.h"

namespace tutti {

// Applies one --set flag: "optimizer.lr=0.01".
void apply_override(Value& document, const std::string& assignment);

}  // namespace tutti
