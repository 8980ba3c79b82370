#include "trainer/run/same_job.h"

#include <fstream>
#include <sstream>

#include "runtime/base/error.h"

namespace tutti {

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
  std::ostringstream program;
  program << std::ifstream("/proc/self/exe", std::ios::binary).rdbuf();
  const std::size_t hash = std::hash<std::string_view>()(program.view());
  require_same(communicator, fmt::format("{}, checksum {:016x}", TUTTI_VERSION, hash), "the build of Tutti");
}

}  // namespace tutti
