#pragma once

#include <string>

namespace tutti::cuda {

// The cubin of a generated kernel: from the cache on disk, or else from NVRTC. It needs no GPU, and any thread may call
// it.
std::string machine_code(const std::string& source, int architecture);

}  // namespace tutti::cuda
