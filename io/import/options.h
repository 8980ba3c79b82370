#pragma once

#include <string>

namespace tutti::io {

struct ImportOptions {
  std::string output;
  std::string like;  // an earlier import, whose classes, vocabulary, columns and sizes this one takes
  bool overwrite = false;
  bool compress = false;
};

}  // namespace tutti::io
