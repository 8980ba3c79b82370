#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/import/classes.h"

namespace tutti::io {

// FOLDER/CLASS/.../FILE. The files directly in FOLDER are samples without a class, if it has no subfolders.
class ClassFolders {
 public:
  struct Sample {
    std::string path;  // from FOLDER
    std::string label;
  };

  // Files that `is_sample` refuses are left out, with a note. `kind` names the others: "images".
  ClassFolders(Import& import, std::string folder, std::string_view kind,
               const std::function<bool(const std::string& path)>& is_sample);

  [[nodiscard]] const std::vector<Sample>& samples() const { return samples_; }

  // Writes `files`, `labels` and `classes`, for the samples that made it into the file.
  void write_labels(const std::vector<Sample>& written) const;

 private:
  void count(const std::vector<Sample>& samples, Classes& classes) const;

  Import& import_;
  std::string folder_;
  std::vector<std::string> labels_;
  std::vector<Sample> samples_;
};

}  // namespace tutti::io
