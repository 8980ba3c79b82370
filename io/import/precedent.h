#pragma once

#include <string>
#include <vector>

#include "io/formats/hdf5/library.h"
#include "runtime/base/shape.h"

namespace tutti::io {

// The file of an earlier import, which a validation or test file has to agree with.
class Precedent {
 public:
  static constexpr const char* kFormatAttribute = "tutti_import";

  // Rejects a file that the importer `format` did not write.
  Precedent(std::string path, const std::string& format);

  // The importer that wrote a file. Empty for any other file.
  static std::string format_of(const std::string& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool has(const std::string& dataset) const;

  // These two are empty if the file has nothing of that name.
  [[nodiscard]] std::string attribute(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> texts(const std::string& dataset) const;

  [[nodiscard]] Shape sample_shape(const std::string& dataset, std::size_t axes) const;

  [[noreturn]] void reject_as_changed(const std::string& what) const;

 private:
  explicit Precedent(std::string path);

  std::string path_;
  hdf5::Handle file_;
};

}  // namespace tutti::io
