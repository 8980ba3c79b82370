#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/comm/communicator.h"

// Every command is collective, and reports a failure as a JobError on all ranks.
namespace tutti {

struct HostProgram;

struct RunArguments {
  std::string run_file;
  std::vector<std::string> overrides;
  const HostProgram* host = nullptr;
};

enum class Outcome : std::uint8_t { done, interrupted };

// What becomes of a run that is in the output folder.
enum class EarlierRun : std::uint8_t {
  go_on_if_same,
  resume,  // also under changes that alter the result
  overwrite
};

inline EarlierRun earlier_run(bool overwrite, bool resume) {
  return overwrite ? EarlierRun::overwrite : (resume ? EarlierRun::resume : EarlierRun::go_on_if_same);
}

Outcome train(Communicator& communicator, const RunArguments& arguments, EarlierRun choice);

// With one of known_gpus(), it also estimates a step there.
void summary(Communicator& communicator, const RunArguments& arguments, std::optional<int> ranks,
             const std::string& gpu);

void devices(Communicator& communicator, const std::string& mpi_version);

// `overrides` are as for a run file.
void selftest(Communicator& communicator, const std::string& device, const std::vector<std::string>& overrides);

void inspect(Communicator& communicator, const std::string& path);

}  // namespace tutti
