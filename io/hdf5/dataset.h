#pragma once

#include <optional>
#include <string>

#include "io/hdf5/element.h"
#include "io/hdf5/library.h"
#include "runtime/base/range.h"
#include "runtime/base/shape.h"

namespace tutti::io::hdf5 {

// A numeric dataset whose first axis counts rows, open for reading from any thread.
class Dataset {
 public:
  Dataset(const std::string& path, const std::string& name);

  // "'train.h5', dataset 'images'"
  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::int64_t rows() const { return shape_[0]; }
  [[nodiscard]] Element element() const { return element_; }
  [[nodiscard]] std::size_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] bool is_contiguous() const { return contiguous_; }

  // An attribute that is one number.
  [[nodiscard]] std::optional<double> attribute(const char* name) const;

  void read(Range rows, std::byte* destination) const;

 private:
  [[nodiscard]] std::optional<std::string> try_read(Range rows, std::byte* destination) const;

  std::string label_;
  Handle file_;
  Handle dataset_;
  Shape shape_;
  Element element_;
  std::size_t row_bytes_;
  std::int64_t chunk_rows_ = 1;
  bool contiguous_;
};

}  // namespace tutti::io::hdf5
