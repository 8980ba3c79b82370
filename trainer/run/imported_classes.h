#pragma once

#include "io/loader/split.h"
#include "trainer/spec/run_spec.h"

namespace tutti {

// For training, once the targets are fitted to the model. `tutti import` stores labels as numbers, with their names
// beside them. This puts those names into the run's document, as data.target.classes, unless it has some.
void record_imported_classes(RunSpec& spec, const io::Split& train);

}  // namespace tutti
