#pragma once

#include <filesystem>
#include <vector>

#include "io/checkpoint/checkpoint_folder.h"
#include "io/checkpoint/run_record.h"
#include "io/files/folder_lock.h"
#include "trainer/run/output/run_changes.h"
#include "trainer/run/run_data.h"

namespace tutti {

// What becomes of a run that is in the output folder.
enum class EarlierRun : std::uint8_t {
  go_on_if_same,
  resume,  // also under changes that alter the result
  overwrite
};

inline EarlierRun earlier_run(bool overwrite, bool resume) {
  return overwrite ? EarlierRun::overwrite : (resume ? EarlierRun::resume : EarlierRun::go_on_if_same);
}

// Rank 0's hold on the output folder, and what an earlier job has left there.
class OutputFolder {
 public:
  // Changes nothing that was there. Rejects a folder that is in use, or whose run this one can neither go on with nor
  // replace.
  OutputFolder(const RunSpec& spec, EarlierRun choice);

  // The one to go on from, or null.
  [[nodiscard]] const io::CheckpointReader* checkpoint() const { return newest_.checkpoint.get(); }

  // With the files of the checkpoint's ranks. Empty unless there is one, and it is for so many ranks.
  [[nodiscard]] std::filesystem::path rank_folder(int ranks) const;

  // Goes on from the checkpoint before, since one of those files is damaged.
  void fall_back(const RunSpec& spec, const std::string& damage);

  // The run file to go on with, which keeps what the earlier job has measured. Empty without a checkpoint.
  [[nodiscard]] const std::string& resumed_run_file() const { return resumed_run_file_; }

  // Reads some of the data, and completes the record. Rejects a checkpoint of other data, and changes that were not
  // asked for with --resume or that leave nothing to train.
  void check_fit(const RunSpec& spec, const RunData& data, const std::string& data_signature, std::int64_t iterations);

  [[nodiscard]] const std::vector<std::string>& warnings() const { return newest_.warnings; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  [[nodiscard]] const io::Progress& start() const { return start_; }  // check_fit() may forget its best validation
  [[nodiscard]] const RunRecord& record() const { return record_; }
  [[nodiscard]] bool replaces_run() const { return replaces_run_; }

  // Writes run.yaml and record.json, and removes what this job will not go on from.
  void claim(const std::string& settings_text) const;

  // For a finished run, whose last job may have died between its last checkpoint and the link to the best.
  void repair_best_link(const RunSpec& spec) const;

 private:
  [[nodiscard]] bool was_begun_by_this_slurm_job() const;
  [[nodiscard]] bool holds_own_false_start(const RunSpec& spec) const;
  void spare_users_files(const RunSpec& spec, const std::vector<std::filesystem::path>& files) const;
  void take_up(const RunSpec& spec);
  void compare_data(const RunData& data, const std::string& data_signature);
  void compare_extra_sets(const RunSpec& spec, const RunData& data);
  void settle_changes(const RunSpec& spec, const io::BatchOrder& order, std::int64_t iterations);
  void record_data(const RunSpec& spec, const RunData& data);
  [[noreturn]] void refuse(const std::string& evidence) const;
  // Whether it is the very file that this run's model comes from, which must stay.
  [[nodiscard]] bool is_model(const std::filesystem::path& path) const;
  [[nodiscard]] bool copies_model() const;

  std::filesystem::path root_;
  std::filesystem::path model_;  // empty unless it is captured
  io::FolderLock lock_;
  io::CheckpointFolder checkpoints_;
  io::CheckpointFolder::Newest newest_;
  EarlierRun choice_;
  std::string resumed_run_file_;
  io::Progress start_;
  std::int64_t earlier_length_ = 0;
  bool earlier_length_is_epochs_ = false;
  bool replaces_run_ = false;
  RunChanges changes_;
  RunRecord record_;
  std::vector<std::string> notes_;
};

// Creates its folder, which a node with a file system of its own lacks.
std::filesystem::path metrics_file(const std::filesystem::path& output, int rank);

}  // namespace tutti
