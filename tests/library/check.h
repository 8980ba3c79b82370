#pragma once

#include <cstdio>
#include <cstdlib>

// For programs that use the library as any other would, and take a second to compile. Any thread may call it.
inline void check(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", claim);
  std::_Exit(3);
}
