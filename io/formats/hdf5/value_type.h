#pragma once

#include "io/formats/arrays/stored_array.h"
#include "io/formats/hdf5/library.h"

namespace tutti::io::hdf5 {

// The axes that a type adds to its dataset's: an array's, or a pair for a complex number. Else none. Needs a Lock.
Shape axes_within(const Handle& type);

// Of a floating-point type. Needs a Lock.
std::size_t exponent_bits(const Handle& type);

// The values within a dataset's type: all of it, or one member. Needs a Lock.
class ValueType {
 public:
  // Takes the member and the label from `array`.
  ValueType(const Handle& dataset, const StoredArray& array);

  [[nodiscard]] const Shape& inner_shape() const { return inner_shape_; }

  // Of one item of a ragged row in memory, or 0.
  [[nodiscard]] std::int64_t item_bytes() const;

  // Whether in_file() describes the file's bytes. Odd numbers and variable lengths need the library's conversion.
  [[nodiscard]] bool is_raw() const { return is_raw_; }
  [[nodiscard]] const Record& in_file() const { return in_file_; }

  // What H5Dread gives with memory_type().
  [[nodiscard]] Record in_memory() const;
  [[nodiscard]] static Handle memory_type(const Handle& dataset, const StoredArray& array);

  // Lists nothing for the enum that h5py stores booleans in.
  void list_enum(std::vector<double>& values, std::vector<std::string>& names) const;

 private:
  Handle leaf_;
  Shape inner_shape_;
  Record in_file_;
  bool is_raw_ = true;
  bool is_ragged_ = false;
};

}  // namespace tutti::io::hdf5
