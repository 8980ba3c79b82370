#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trainer/spec/run_spec.h"

namespace tutti::selftests {

struct Case {
  std::string name;
  RunSpec spec;
};

// A few iterations each of small models that between them use every layer's ops, and every loss and optimizer, on data
// that lives as long as this object.
class Cases {
 public:
  Cases(const std::string& device, const std::vector<std::string>& overrides);
  ~Cases();
  Cases(const Cases&) = delete;
  Cases& operator=(const Cases&) = delete;

  [[nodiscard]] const std::vector<Case>& all() const { return cases_; }

 private:
  std::filesystem::path folder_;
  std::vector<Case> cases_;
};

}  // namespace tutti::selftests
