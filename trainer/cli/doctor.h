#pragma once

#include "trainer/cli/commands.h"

namespace tutti {

struct DoctorOptions {
  bool as_json = false;
  double seconds = 10;  // roughly, for a small model
};

void run_doctor(Communicator& communicator, const RunArguments& arguments, const DoctorOptions& options);

}  // namespace tutti
