#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/formats/hdf5/writer.h"
#include "io/import/listener.h"
#include "io/import/options.h"
#include "io/import/precedent.h"

namespace tutti::io {

// What every importer works with: the file being written, the precedent and the person watching.
class Import {
 public:
  // `format` is the importer's name on the command line. Rejects an output that is one of the `inputs`.
  Import(const std::string& format, const ImportOptions& options, const std::vector<std::string>& inputs,
         ImportListener& listener);

  [[nodiscard]] const std::optional<Precedent>& like() const { return like_; }
  [[nodiscard]] hdf5::Writer& writer() { return writer_; }
  [[nodiscard]] ImportListener& listener() { return listener_; }

  // Where the output goes, and so where there is room.
  [[nodiscard]] std::filesystem::path folder() const;

  // Whether an input folder's entry is the output, old or new. Rejects an input that the output would replace.
  [[nodiscard]] bool is_output(const std::filesystem::path& path) const;

  hdf5::Writer::Stream& add_dataset(const std::string& name, const Shape& sample, StoredType type);

  void progress(std::string_view stage, double fraction) { listener_.on_progress(stage, fraction); }
  void note(const std::string& text) { listener_.on_note(text); }

  // A line for the closing report.
  void summarize(std::string_view line) { summary_.emplace_back(line); }

  // Puts the file in place, and gives the lines of the report.
  std::vector<std::string> finish();

 private:
  ImportOptions options_;
  ImportListener& listener_;
  std::optional<Precedent> like_;
  hdf5::Writer writer_;
  RemoveOnSignal on_signal_;
  std::vector<std::string> summary_;
};

}  // namespace tutti::io
