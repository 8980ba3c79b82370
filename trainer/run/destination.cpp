#include "trainer/run/destination.h"

#include <algorithm>
#include <array>

#include "io/files/file.h"
#include "io/files/file_list.h"
#include "io/files/same_file.h"
#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti {

std::vector<std::filesystem::path> files_read(const io::FileEntries& entries, const io::Sources& sources) {
  std::vector<std::filesystem::path> files;
  for (const std::vector<std::string>& each : entries) {
    files.insert(files.end(), each.begin(), each.end());
    for (const std::string& file : io::expand_files(each)) files.emplace_back(file);
  }
  for (const auto& source : sources) {
    for (const io::Variable& variable : source->variables()) {
      for (const io::Part& part : variable.parts()) files.emplace_back(part.array.file);
    }
  }
  return files;
}

void prepare_destination(const std::string& out, bool overwrite, const std::vector<std::filesystem::path>& inputs) {
  const std::filesystem::path path = out;
  if (!path.has_filename()) reject("--out '{}' names no file", out);
  constexpr std::array kOtherFormats{".zarr", ".npy", ".npz", ".parquet", ".tsv", ".xlsx", ".json", ".png", ".pdf"};
  if (std::ranges::count(kOtherFormats, extension_of(out)) > 0) {
    reject("--out '{}' names a format that Tutti does not write. End the name in .h5 or .nc", out);
  }
  if (std::error_code absent; exists(symlink_status(path, absent))) {
    if (!is_regular_file(path, absent))
      reject("--out '{}' is a folder, a device or a broken link; name a new file", out);
    for (const std::filesystem::path& input : inputs) {
      if (io::same_file(input, path) || (is_directory(input, absent) && io::lies_in(path, input))) {
        reject("--out '{}' is one of the inputs, which would be lost; name a new file", out);
      }
    }
    if (!overwrite) reject("'{}' exists. Name another file, or replace it with --overwrite", out);
  }
  if (path.has_parent_path()) io::create_folder(path.parent_path());
}

std::string extension_of(const std::string& out) {
  return io::lower_case(std::filesystem::path(out).extension().string());
}

}  // namespace tutti
