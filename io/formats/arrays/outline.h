#pragma once

#include <string>
#include <vector>

#include "runtime/base/shape.h"

namespace tutti::io {

// How an array is stored, in words for people. Arrays that cannot be read have one too.
struct Outline {
  // All of its type, or one member of a compound type.
  struct Member {
    std::string name;
    std::string type;  // "float32", "text" or "enum of 3"
    Shape inner_shape;
    bool is_readable = true;  // as numbers or text
  };

  Shape shape;
  std::string layout;  // "contiguous" or "chunks [4, 8]"
  std::vector<std::string> filters;
  std::vector<Member> members;
};

}  // namespace tutti::io
