#pragma once

#include "io/formats/yaml/setting.h"
#include "io/samples/augmentation.h"

namespace tutti {

// Reads data.augment, if there is one. `names` are those of all fields.
io::Augmentation read_augmentation(const Setting& data, const std::vector<std::string>& names);

}  // namespace tutti
