#pragma once

#include <hdf5.h>

#include "io/formats/hdf5/library.h"
#include "runtime/base/range.h"
#include "runtime/base/shape.h"

// What reading and writing rows have in common.
namespace tutti::io::hdf5 {

// Runs of whole rows of one dataset, in the file and in memory. Selecting allocates nothing of ours.
class RowSelection {
 public:
  RowSelection(const Handle& dataset, const Shape& shape, Range rows);

  [[nodiscard]] hid_t in_file() const { return file_space_.get(); }
  [[nodiscard]] hid_t in_memory() const { return memory_space_.get(); }

 private:
  Handle file_space_;
  Handle memory_space_;
};

}  // namespace tutti::io::hdf5
