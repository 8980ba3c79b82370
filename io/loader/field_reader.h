#pragma once

#include <span>

#include "io/formats/reader/array_reader.h"
#include "io/loader/batch.h"
#include "io/samples/supplier.h"

namespace tutti::io {

class RegionReader;

// Reading through a gap of this size costs about as much as another read.
inline constexpr std::int64_t kLargestGapBytes = 32 << 10;

// A row of a source, and the place in an array of samples where it goes.
struct WantedRow {
  std::int64_t row;
  std::int64_t slot;
};

// Reads a field's rows, neighbours together. Each thread needs its own.
class FieldReader {
 public:
  // One read takes at most `most_rows`. A field that is cut from regions can share the thread's reader of those.
  FieldReader(const Field& field, std::int64_t most_rows, std::shared_ptr<RegionReader> regions = nullptr);

  // What a row with patches is read as: tiles that each lack what another owns, or only the one in its middle.
  enum class Cover : std::uint8_t { whole, middle };

  // The memory that one holds, if it shares nothing.
  static std::size_t bytes_for(const Field& field, std::int64_t most_rows);

  // Calls visit(stored sample, slot) for each of the rows, which must not descend.
  template <class Visit>
  void read(std::span<const WantedRow> rows, Visit visit, Cover cover = Cover::whole) {
    if (regions_) return read_cut(rows, visit, cover);
    while (!rows.empty()) {
      const Stretch stretch = read_front(rows);
      const std::int64_t first = field_.source().frame_of(rows.front().row);
      for (const WantedRow& wanted : rows.first(stretch.count)) {
        const std::int64_t step = field_.source().frame_of(wanted.row) - first;
        visit(StoredSample{stretch.part, stretch.row + step, stretch.first + step * stretch.stride, &walk_,
                           stretch.holes},
              wanted.slot);
      }
      rows = rows.subspan(stretch.count);
    }
  }

  // Calls visit for the rows' values as they are stored, all at once or in runs.
  void read_stored(std::span<const WantedRow> rows, const std::function<void(const StoredSample&)>& visit);

  // Converts the rows into their slots, and adds what that took to `cost`. A field with patches takes one for each row,
  // or else the middle tile.
  void load(std::span<const WantedRow> rows, std::byte* samples, LoadCost& cost, std::span<const Patch> patches = {});

 private:
  struct Stretch {
    std::size_t count;  // of the wanted rows
    const Part* part;
    std::int64_t row;
    const std::byte* first;
    std::int64_t stride;
    const Holes* holes = nullptr;
  };

  [[nodiscard]] Tiles tiles_of(std::int64_t row) const;
  [[nodiscard]] Patch middle_of(std::int64_t row) const;
  void read_cut(std::span<const WantedRow> rows, const std::function<void(const StoredSample&, std::int64_t)>& visit,
                Cover cover);
  void load_cut(std::int64_t row, const Patch& patch, std::byte* place);
  Stretch read_front(std::span<const WantedRow> rows);
  Stretch fetch_front(std::span<const WantedRow> rows, SuppliedRows& supplied);

  const Field& field_;
  std::int64_t most_rows_;
  ArrayReader reader_;
  std::optional<SuppliedRows> supplied_;   // in its place
  std::shared_ptr<RegionReader> regions_;  // likewise
  Walk walk_;
};

}  // namespace tutti::io
