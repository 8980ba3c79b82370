#pragma once

#include <string>

#include "io/files/file.h"
#include "io/hdf5/element.h"
#include "io/hdf5/library.h"
#include "runtime/base/range.h"
#include "runtime/base/shape.h"

namespace tutti::io::hdf5 {

// Writes contiguous datasets, one after the other, into a file that appears only on commit().
class Writer {
 public:
  explicit Writer(const std::string& path);

  void begin_dataset(const std::string& name, const Shape& shape, Element element);
  void write(Range rows, const void* values);
  void commit();

 private:
  void check(bool succeeded) const;

  std::string path_;
  PendingFile pending_;
  Handle file_;
  Handle dataset_;
  Shape shape_;
  Element element_ = Element::u8;
};

}  // namespace tutti::io::hdf5
