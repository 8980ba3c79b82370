#pragma once

#include "trainer/spec/data_spec.h"

namespace tutti {

// Settles what the model's first and last layers say about the data: the axes that hold the channels, and the value
// that marks padding. The run's data and model must have been read.
void fit_data_to_model(const Setting& run, DType precision, DataSpec& data);

}  // namespace tutti
