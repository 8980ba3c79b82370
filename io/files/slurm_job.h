#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace tutti::io {

// The one that this process belongs to. Outside Slurm, the texts are empty.
struct SlurmJob {
  std::string id = variable("SLURM_JOB_ID");
  std::string cluster = variable("SLURM_CLUSTER_NAME");
  std::int64_t restarts = std::strtoll(variable("SLURM_RESTART_COUNT").c_str(), nullptr, 10);

 private:
  static std::string variable(const char* name) {
    const char* text = std::getenv(name);
    return text == nullptr ? "" : text;
  }
};

}  // namespace tutti::io
