#pragma once

#include <span>

#include "io/loader/batch.h"
#include "io/samples/supplier.h"

namespace tutti::io {

// A row of a source, and the place in an array of samples where it goes.
struct WantedRow {
  std::int64_t row;
  std::int64_t slot;
};

// Reads a field's rows, neighbours together. Each thread needs its own.
class FieldReader {
 public:
  // One read takes at most `most_rows`.
  FieldReader(const Field& field, std::int64_t most_rows);

  // The memory that one holds.
  static std::size_t bytes_for(const Field& field, std::int64_t most_rows);

  // Calls visit(stored sample, slot) for each of the rows, which must ascend.
  template <class Visit>
  void read(std::span<const WantedRow> rows, Visit visit) {
    while (!rows.empty()) {
      const Stretch stretch = read_front(rows);
      for (const WantedRow& wanted : rows.first(stretch.count)) {
        const std::int64_t step = wanted.row - rows.front().row;
        visit(StoredSample{stretch.part, stretch.row + step, stretch.first + step * stretch.stride, &walk_,
                           stretch.holes},
              wanted.slot);
      }
      rows = rows.subspan(stretch.count);
    }
  }

  // Converts the rows into their slots, and adds what that took to `cost`.
  void load(std::span<const WantedRow> rows, std::byte* samples, LoadCost& cost);

 private:
  struct Stretch {
    std::size_t count;  // of the wanted rows
    const Part* part;
    std::int64_t row;
    const std::byte* first;
    std::int64_t stride;
    const Holes* holes = nullptr;
  };

  Stretch read_front(std::span<const WantedRow> rows);
  Stretch fetch_front(std::span<const WantedRow> rows, SuppliedRows& supplied);

  const Field& field_;
  std::int64_t most_rows_;
  ArrayReader reader_;
  std::optional<SuppliedRows> supplied_;  // in its place
  Walk walk_;
};

}  // namespace tutti::io
