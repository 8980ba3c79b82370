#pragma once

#include <functional>

#include "io/samples/survey.h"
#include "trainer/run/listeners/listener.h"

namespace tutti {

// What a program that trains through the library adds to a run. Its signals are its own.
struct HostProgram {
  io::Sources train;  // unless empty, these stand in for the run file's files
  io::Sources validation;
  std::function<std::unique_ptr<Listener>()> make_listener;
};

}  // namespace tutti
