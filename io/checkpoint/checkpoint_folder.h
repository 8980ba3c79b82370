#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "io/checkpoint/checkpoint_file.h"

namespace tutti::io {

// The checkpoints of one output folder.
class CheckpointFolder {
 public:
  struct Newest {
    std::unique_ptr<CheckpointReader> checkpoint;  // verified; null if the folder has none
    std::filesystem::path path;
    std::vector<std::string> warnings;  // of newer ones that are damaged
    std::vector<std::filesystem::path> damaged;
  };

  explicit CheckpointFolder(std::filesystem::path output) : output_(std::move(output)) {}

  [[nodiscard]] std::filesystem::path folder() const { return output_ / "checkpoints"; }
  [[nodiscard]] std::filesystem::path file(std::int64_t iteration) const;

  // Every file that Tutti made here.
  [[nodiscard]] std::vector<std::filesystem::path> all_files() const;

  [[nodiscard]] std::vector<std::int64_t> newest_first() const;

  // Changes nothing. Rejects a folder in which all are damaged.
  [[nodiscard]] Newest find_newest() const;

  // Verified. Null if it is missing or damaged.
  [[nodiscard]] std::unique_ptr<CheckpointReader> find(std::int64_t iteration) const;

  // Before going on from `newest`: renames the ones that were found damaged, and removes half-written ones.
  void tidy(const Newest& newest) const;

  // Links to the best one, unless that is 0, and removes all but it and the last `keep`.
  void prune(std::int64_t keep, std::int64_t best_iteration) const;

 private:
  [[nodiscard]] bool has_own_best_link() const;
  [[nodiscard]] std::filesystem::path best_link() const { return output_ / "best-checkpoint.h5"; }

  std::filesystem::path output_;
};

}  // namespace tutti::io
