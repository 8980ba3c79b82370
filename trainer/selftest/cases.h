#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trainer/config/run_config.h"

namespace tutti::selftests {

struct Case {
  std::string name;
  RunConfig config;
};

// A few iterations each of small models that between them use every op, loss and optimizer, on data that lives as long
// as this object.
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
