#pragma once

#include "trainer/run/run_data.h"

// `tutti import` numbers classes, columns and words for each file. Unless --like made two files agree, a number may
// mean one thing in training and another afterwards. Both functions are collective, and reject such files.
namespace tutti {

// By dataset, what its files agree on.
using ImportSummaries = std::map<std::string, std::string>;

// For training, once the data is measured.
ImportSummaries check_imports(const RunData& data, Communicator& communicator);

// For the files that a trained model is run on.
void check_imports(const DataSpec& data, const io::Sources& sources, Communicator& communicator);

// `tutti import` stores labels as numbers, with their names beside them. Gives those, if the model has room for them.
std::vector<std::string> imported_classes(const io::Field& field);

}  // namespace tutti
