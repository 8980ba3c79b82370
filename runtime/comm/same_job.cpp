#include "runtime/comm/same_job.h"

#include <link.h>

#include <algorithm>
#include <span>
#include <sstream>

#include "runtime/base/error.h"
#include "runtime/base/range.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for the header of the file that this code ends up in
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;

namespace tutti {
namespace {

// The linker's checksum of the program or library that holds Tutti, whichever program has loaded it.
std::string build_id() {
  const auto* file = reinterpret_cast<const unsigned char*>(&__ehdr_start);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(file + __ehdr_start.e_phoff), __ehdr_start.e_phnum);
  const auto first_address = std::ranges::find(segments, PT_LOAD, &ElfW(Phdr)::p_type)->p_vaddr;
  std::string id;
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const unsigned char* notes = file + (segment.p_vaddr - first_address);
    for (std::size_t at = 0; at < segment.p_filesz;) {
      const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
      const auto value_at = round_up<std::size_t>(at + sizeof note + note.n_namesz, segment.p_align);
      at = round_up<std::size_t>(value_at + note.n_descsz, segment.p_align);
      if (note.n_type != NT_GNU_BUILD_ID) continue;
      for (const unsigned char byte : std::span(notes + value_at, note.n_descsz)) id += fmt::format("{:02x}", byte);
    }
  }
  return id;
}

}  // namespace

void require_same(Communicator& communicator, const std::string& text, std::string_view what) {
  std::istringstream first(communicator.broadcast(text, 0));
  together(communicator, [&] {
    std::istringstream own(text);
    for (std::string here, there; own || first; here = there = "") {
      std::getline(own, here);
      std::getline(first, there);
      if (here == there) continue;
      reject("{} is not the same as on rank 0: '{}' against '{}'. Give all ranks the same program, files and flags",
             what, here, there);
    }
  });
}

void require_same_build(Communicator& communicator) {
  if (communicator.place().ranks == 1) return;
  require_same(communicator, fmt::format("{}, checksum {}", TUTTI_VERSION, build_id()), "the build of Tutti");
}

}  // namespace tutti
