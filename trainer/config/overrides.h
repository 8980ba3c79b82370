#pragma once

#include <string>

#include "trainer/document/value.h"

namespace tutti {

// Applies one --set flag: "optimizer.lr=0.01".
void apply_override(Value& document, const std::string& assignment);

}  // namespace tutti
