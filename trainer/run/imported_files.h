#pragma once

#include "io/samples/survey.h"
#include "trainer/spec/run_spec.h"

// `tutti import` numbers classes, columns and words for each file. Unless --like made two files agree, a number may
// mean one thing in training and another afterwards. Both functions are collective, and reject such files.
namespace tutti {

// For training, once the data is surveyed. Puts what the files agree on into the run's document, as data.imported.
void check_and_record_imports(RunSpec& spec, Communicator& communicator);

// For the files that a trained model is run on.
void check_imports(const RunSpec& spec, const io::Sources& sources, Communicator& communicator);

}  // namespace tutti
