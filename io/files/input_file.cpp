#include "io/files/input_file.h"

#include <zlib.h>

#include <algorithm>

#include "io/files/file.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {

void ByteSource::read_exactly(void* destination, std::size_t bytes) {
  if (read(destination, bytes) != bytes) {
    reject("{} is cut short: it holds less than its header calls for. Copy or download it again", label());
  }
}

void InputFile::Closer::operator()(gzFile_s* file) const { gzclose(file); }

InputFile::InputFile(std::string path, std::string_view role) : path_(std::move(path)) {
  require_readable(path_, role);
  file_.reset(gzopen(path_.c_str(), "rbe"));
  if (!file_) reject("cannot open '{}': {}", path_, last_system_error());
  if (std::filesystem::is_regular_file(path_)) size_ = std::filesystem::file_size(path_);
}

std::size_t InputFile::read(void* destination, std::size_t bytes) {
  const std::size_t count = gzfread(destination, 1, bytes, file_.get());
  int status = Z_OK;
  const char* cause = gzerror(file_.get(), &status);
  if (status != Z_OK) reject("'{}' is damaged or cut short ({}). Copy or download it again", path_, cause);
  return count;
}

double InputFile::fraction_read() const {
  if (size_ == 0) return 0;
  return std::clamp(static_cast<double>(gzoffset(file_.get())) / static_cast<double>(size_), 0.0, 1.0);
}

void require_regular_file(const std::string& path, std::string_view role) {
  require_readable(path, role);
  if (!std::filesystem::is_regular_file(path)) {
    reject("the {} '{}' is a pipe or a device, which can be read only once. Save it to a file first", role, path);
  }
}

}  // namespace tutti::io
