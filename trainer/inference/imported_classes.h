#pragma once

#include "io/data/split.h"
#include "trainer/config/run_config.h"

namespace tutti {

// For training, once the targets are fitted to the model. `tutti import` stores labels as numbers, with their names
// beside them. This puts those names into the run's document, as data.target.classes, unless it has some.
void record_imported_classes(RunConfig& config, const io::Split& train);

}  // namespace tutti
