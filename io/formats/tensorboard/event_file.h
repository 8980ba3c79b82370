#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "io/files/file.h"

// TensorBoard's event files: `Event` protocol buffers in TFRecord frames. Each job of a run adds one to the folder.
namespace tutti {

inline std::filesystem::path tensorboard_folder(const std::filesystem::path& output) { return output / "tensorboard"; }

// Cuts from Tutti's event files what came after the checkpoint at `iteration`. At 0, removes them.
// Unless it is empty, `later_tag` starts the tags of that iteration which came after it too.
void rewind_event_files(const std::filesystem::path& folder, std::int64_t iteration, std::string_view later_tag);

class EventFile {
 public:
  struct Scalar {
    std::string_view tag;
    std::optional<double> value;  // left out if absent
  };

  // A new file, for a job whose first step is `first_step`.
  EventFile(const std::filesystem::path& folder, std::int64_t first_step);

  // Allocates nothing. Steps must not go back, and may start with the one before `first_step`.
  void write(std::int64_t step, std::initializer_list<Scalar> scalars);

  void flush() { file_.flush(); }
  void sync() { file_.sync(); }

 private:
  void write_record(std::string_view event);

  io::OutputFile file_;
};

}  // namespace tutti
