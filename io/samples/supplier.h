#pragma once

#include <functional>
#include <map>

#include "io/samples/field.h"
#include "io/samples/survey.h"

namespace tutti::io {

// Samples that a program hands over on request, in place of files.
struct Supplier {
  using Fields = std::map<std::string, std::span<double>>;
  // Gets the epoch from 1, or 0 if the rows are not for training. Several threads may call it at once.
  using Read = std::function<void(std::int64_t epoch, std::span<const std::int64_t> rows, const Fields& fields)>;

  std::string name;  // stands for the file in messages
  std::int64_t rows = 0;
  std::map<std::string, Shape> sample_shapes;  // by field
  Read read;
};

// One for each of `specs`. Rejects sizes that no dataset could have.
Sources supplied_sources(Supplier supplier, const std::vector<FieldSpec>& specs);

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
  std::map<std::string, std::vector<double>> values_;
  Supplier::Fields fields_;  // views of those
};

}  // namespace tutti::io
