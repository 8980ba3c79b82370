#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "runtime/exec/gpu_module.h"

namespace tutti::test {

// The CUDA module's own code, on host stand-ins for the GPU.
GpuModule& stand_in_module();

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* previous = std::getenv(name)) previous_ = previous;
    setenv(name, value, 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { previous_ ? setenv(name_, previous_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

}  // namespace tutti::test
