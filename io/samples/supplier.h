#pragma once

#include <array>
#include <functional>

#include "io/samples/field.h"
#include "io/samples/survey.h"

namespace tutti::io {

// Samples that a program hands over on request, in place of files. They have two fields, the input and the target.
struct Supplier {
  // Gets the epoch from 1, or 0 if the rows are not for training. Several threads may call it at once.
  using Read = std::function<void(std::int64_t epoch, std::span<const std::int64_t> rows, std::span<double> inputs,
                                  std::span<double> targets)>;

  std::string name;  // stands for the file in messages
  std::int64_t rows = 0;
  std::array<Shape, 2> sample_shapes;
  Read read;
};

// Rejects sizes that no dataset could have.
Sources supplied_sources(Supplier supplier);

// Holds the rows that were last asked of a supplier. Each thread needs its own.
class SuppliedRows {
 public:
  SuppliedRows(const Supplier& supplier, std::int64_t most_rows);

  // How many to ask for at once in a pass over all.
  static std::int64_t block_rows(const Supplier& supplier);

  [[nodiscard]] bool full() const { return std::ssize(rows_) == most_rows_; }
  void clear() { rows_.clear(); }
  void add(std::int64_t row) { rows_.push_back(row); }
  void fetch(std::int64_t epoch);

  // The first of the fetched samples. The others follow, each the source's row_bytes() later.
  StoredSample first(const Field& field, Walk& walk) const;

  // Writes all of them one after the other.
  void convert(const Field& field, std::byte* samples) const;

 private:
  const Supplier& supplier_;
  std::int64_t most_rows_;
  std::vector<std::int64_t> rows_;
  std::array<std::vector<double>, 2> values_;
};

}  // namespace tutti::io
