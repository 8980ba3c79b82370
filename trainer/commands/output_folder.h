#pragma once

#include <filesystem>
#include <vector>

#include "io/checkpoint/checkpoint_folder.h"
#include "io/files/folder_lock.h"
#include "trainer/config/run_config.h"

namespace tutti {

// Rank 0's hold on the output folder, and what an earlier job has left there.
class OutputFolder {
 public:
  // Changes nothing that was there. Rejects a folder that is in use, or whose run this one can neither go on with nor
  // replace.
  OutputFolder(const RunConfig& config, bool overwrite);

  // The one to go on from, or null.
  [[nodiscard]] const io::CheckpointReader* checkpoint() const { return newest_.checkpoint.get(); }

  // The run file to go on with, which keeps what the earlier job has measured. Empty without a checkpoint.
  [[nodiscard]] const std::string& resumed_run_file() const { return resumed_run_file_; }

  // Rejects a checkpoint that is of other data, or that leaves nothing to train under changed settings.
  void check_fit(const std::string& data_signature, std::int64_t iterations, bool is_over) const;

  [[nodiscard]] const std::vector<std::string>& warnings() const { return newest_.warnings; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  [[nodiscard]] const io::Progress& start() const { return start_; }
  [[nodiscard]] bool replaces_run() const { return replaces_run_; }

  // Writes run.yaml, and removes what this job will not go on from.
  void claim(const RunConfig& config) const;

 private:
  [[nodiscard]] std::vector<std::filesystem::path> earlier_files() const;
  [[nodiscard]] bool holds_own_false_start(const RunConfig& config) const;
  void take_up(const RunConfig& config);
  [[noreturn]] void refuse(const std::string& evidence) const;

  std::filesystem::path root_;
  io::FolderLock lock_;
  io::CheckpointFolder checkpoints_;
  io::CheckpointFolder::Newest newest_;
  std::string resumed_run_file_;
  io::Progress start_;
  bool replaces_run_ = false;
  std::vector<std::string> changes_;
  std::vector<std::string> notes_;
};

// Creates its folder, which a node with a file system of its own lacks.
std::filesystem::path metrics_file(const std::filesystem::path& output, int rank);

inline std::filesystem::path weights_file(const std::filesystem::path& output) { return output / "model.safetensors"; }

}  // namespace tutti
