#include "io/files/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {

ScratchFile::ScratchFile(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::string name = folder_ / ".tutti-XXXXXX";
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) fail("cannot create a scratch file in '{}': {}", folder_.string(), last_system_error());
  unlink(name.c_str());
}

ScratchFile::~ScratchFile() { close(descriptor_); }

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the file
void ScratchFile::append(const std::byte* data, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = write(descriptor_, data + done, bytes - done);
    if (count <= 0) fail("cannot write a scratch file in '{}': {}", folder_.string(), last_system_error());
    done += count;
  }
}

void ScratchFile::read(std::size_t offset, std::byte* destination, std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, destination + done, bytes - done, static_cast<off_t>(offset + done));
    if (count <= 0) fail("cannot read a scratch file in '{}': {}", folder_.string(), last_system_error());
    done += count;
  }
}

}  // namespace tutti::io
