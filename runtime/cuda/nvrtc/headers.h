#pragma once

#include <vector>

namespace tutti::cuda {

struct Header {
  const char *name, *text;
};

// All that a generated kernel includes. The module holds the texts, so it needs no sources where it runs.
std::vector<Header> embedded_headers();

}  // namespace tutti::cuda
