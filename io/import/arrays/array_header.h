#pragma once

#include "io/files/input_file.h"
#include "io/files/stored_type.h"
#include "runtime/base/shape.h"

namespace tutti::io {

// How the values that follow a header are stored.
struct ArrayHeader {
  Shape shape;
  StoredType type{};
  bool is_big_endian = false;
  bool is_fortran_order = false;  // the first axis varies fastest
  bool is_utf32 = false;          // text, in four bytes a character
};

// The format of MNIST.
ArrayHeader read_idx_header(ByteSource& source);

// NumPy's format, versions 1 to 3. Rejects pickled objects, which are never read.
ArrayHeader read_npy_header(ByteSource& source);

}  // namespace tutti::io
