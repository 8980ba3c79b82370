#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "io/checkpoint/checkpoint_file.h"

namespace tutti::io {

// The checkpoints of one output folder. Where ranks keep state of their own, each but the first has a file in a folder
// beside the checkpoint's. That folder has a new name each time, and counts only once the checkpoint's file names it.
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
  // Empty if the checkpoint has none.
  [[nodiscard]] std::filesystem::path rank_folder(const CheckpointHeader& header) const;
  static std::filesystem::path rank_file(const std::filesystem::path& rank_folder, int rank);
  static bool is_rank_folder(const std::filesystem::path& path);

  // Every file and rank folder that Tutti made here. A checkpoint's file comes before its folder.
  [[nodiscard]] std::vector<std::filesystem::path> all_files() const;

  // Those that no checkpoint names.
  [[nodiscard]] std::vector<std::filesystem::path> unused_rank_folders() const;

  [[nodiscard]] std::vector<std::int64_t> newest_first() const;

  // Changes nothing. Rejects a folder in which all are damaged.
  [[nodiscard]] Newest find_newest() const { return find_newest({}); }

  // The same, once `newest` has turned out to be damaged.
  [[nodiscard]] Newest fall_back(Newest newest, const std::string& warning) const;

  // Verified. Null if it is missing or damaged.
  [[nodiscard]] std::unique_ptr<CheckpointReader> find(std::int64_t iteration) const;

  // Before going on from `newest`: renames the ones that were found damaged, and removes half-written ones.
  void tidy(const Newest& newest) const;

  // Links to the best one, unless that is 0, and removes the files of all but it and the last `keep`.
  void prune(std::int64_t keep, std::int64_t best_iteration) const;

 private:
  [[nodiscard]] Newest find_newest(Newest found) const;
  [[nodiscard]] bool has_own_best_link() const;
  [[nodiscard]] std::filesystem::path best_link() const { return output_ / "best-checkpoint.h5"; }

  std::filesystem::path output_;
};

}  // namespace tutti::io
