#pragma once

#include "io/files/folder_lock.h"
#include "trainer/diagnostics/report/standing.h"

namespace tutti {

// What an output folder says without its weights.
struct ReportedRun {
  explicit ReportedRun(const std::filesystem::path& folder)
      : output(folder),
        is_running(io::FolderLock::is_held(folder)),
        settings(folder),
        history(read_history(folder, chosen_metric(settings).curve)) {}

  std::filesystem::path output;
  bool is_running;  // asked first, so that a job which ends meanwhile does not seem to have died
  RunSettings settings;
  RunHistory history;
};

}  // namespace tutti
