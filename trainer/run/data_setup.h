#pragma once

#include "io/loader/split.h"
#include "trainer/spec/run_spec.h"

// What a run file leaves to the data. The answers go into its document too, so that run.yaml repeats the run.
namespace tutti {

// Collective. Spares each rank from opening all files.
void survey_data(DataSpec& data, Communicator& communicator);

// Collective. Finds the class names, and the means and deviations that are `auto`. Gives whether there were any.
bool measure_data(RunSpec& spec, const io::Split& train, Communicator& communicator);

void record_shuffle(RunSpec& spec, const io::Split& train);

}  // namespace tutti
