#include "trainer/commands/output_folder.h"

#include "io/files/file.h"
#include "runtime/base/error.h"
#include "trainer/document/yaml.h"

namespace tutti {

namespace fs = std::filesystem;

std::vector<fs::path> OutputFolder::earlier_files() const {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::path& path : {run_file(), weights_file()}) {
    if (fs::exists(path, absent)) files.push_back(path);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(root_ / "metrics", absent)) {
    if (entry.path().filename().string().starts_with("rank-") && entry.path().extension() == ".jsonl") {
      files.push_back(entry.path());
    }
  }
  return files;
}

void OutputFolder::check() const {
  const std::vector<fs::path> files = earlier_files();
  if (files.empty()) return;
  if (!overwrite_) {
    reject(
        "the output folder '{}' holds another run ('{}' exists). Choose another with --set output=FOLDER, or replace "
        "that run with --overwrite",
        root_.string(), files.front().string());
  }
  if (std::error_code absent;
      config_.initial_weights && fs::equivalent(*config_.initial_weights, weights_file(), absent)) {
    reject("--overwrite would remove init.weights, '{}'. Copy the file elsewhere, or choose another output folder",
           *config_.initial_weights);
  }
}

void OutputFolder::claim() const {
  check();
  io::create_folder(root_);
  io::PendingFile pending(run_file());
  io::OutputFile file(pending.path());
  file.write(to_yaml(config_.document));
  file.flush();
  for (const fs::path& path : earlier_files()) fs::remove(path);
  pending.commit();
}

fs::path OutputFolder::metrics_file(int rank) const {
  io::create_folder(root_ / "metrics");
  return root_ / "metrics" / fmt::format("rank-{}.jsonl", rank);
}

}  // namespace tutti
