#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tutti {

struct Sweep {
  struct Run {
    std::filesystem::path output;
    std::string run_file;  // its text
  };

  std::filesystem::path folder;  // the run file's output, which holds all runs
  std::vector<Run> runs;
};

// Each of `variations` is KEY=VALUE,VALUE,... There is a run for every combination, in which the first key changes
// most slowly. Rejects the sweep if any of them is no valid run file.
Sweep plan_sweep(const std::string& path, const std::vector<std::string>& overrides,
                 const std::vector<std::string>& variations);

}  // namespace tutti
