#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "io/checkpoint/checkpoint_file.h"
#include "io/loader/split.h"
#include "io/weights/model_weights.h"
#include "runtime/comm/communicator.h"
#include "trainer/spec/run_spec.h"

namespace tutti {

// NOLINTBEGIN(readability-redundant-member-init): lets an initialiser leave them out
struct RunChoice {
  std::filesystem::path folder;
  std::string checkpoint{};              // "best", "latest" or a file; empty for the final weights, if there are any
  std::vector<std::string> overrides{};  // as for a run file
};
// NOLINTEND(readability-redundant-member-init)

// What training left in an output folder. It needs none of the data files.
struct SavedRun {
  // As it was trained, but bf16 and fp16 are fp32, `device: cuda` is auto, and gpu.ids is gone, unless overrides say
  // otherwise.
  RunSpec spec;
  std::vector<std::string> overrides;
  std::filesystem::path folder;
  std::filesystem::path weights;
  std::shared_ptr<const io::CheckpointReader> checkpoint;  // that file, if it is one; only on rank 0
  std::int64_t iteration = 0;                              // of the checkpoint
  std::vector<std::string> notes;                          // what the user should know about the choice of weights

  // Those that no command may write over.
  [[nodiscard]] std::vector<std::filesystem::path> files() const;

  // On rank 0. Rejects an output that would take the place of one of those, or of a file that training read.
  void require_unrelated(const std::filesystem::path& output) const;

  // Hands over the values as they were saved. Rejects a file that is damaged, or not of this model.
  void read_weights(const ParameterStore& state, const WeightStore& destination) const;
};

// Rejects a folder that holds no run, or no weights yet.
SavedRun open_run(const RunChoice& choice);

// Collective. Only rank 0 need see the folder.
SavedRun open_run(const RunChoice& choice, Communicator& communicator);

}  // namespace tutti
