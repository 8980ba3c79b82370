#pragma once

#include <span>
#include <vector>

#include "io/formats/reader/array_reader.h"
#include "io/samples/field_spec.h"
#include "io/samples/source.h"

namespace tutti::io {

// Nested loops that visit a sample's values in the model's order. The innermost comes first.
struct Walk {
  std::size_t loops = 1;
  Coordinates counts{1};
  Coordinates strides{};  // in bytes

  // Puts a loop around the others.
  void nest(std::int64_t count, std::int64_t stride);
};

// One sample in a reader's memory.
struct StoredSample {
  const Part* part;
  std::int64_t row;  // its frame in the part's dataset
  const std::byte* first;
  const Walk* walk;
  const Holes* holes = nullptr;
  // If it was put together from regions: its values, which a visit may overwrite. Its walk is then empty.
  std::optional<std::span<double>> unpacked = std::nullopt;
  const Patch* patch = nullptr;  // if it is one

  // Calls visit(first, stride, count) for each turn of the innermost loop.
  template <class Visit>
  void for_each_run(Visit visit) const {
    Coordinates index;
    std::fill_n(index.begin(), walk->loops, 0);
    for (const std::byte* place = first;;) {
      visit(place, walk->strides[0], walk->counts[0]);
      std::size_t loop = 1;
      for (; loop < walk->loops && ++index[loop] == walk->counts[loop]; ++loop) {
        index[loop] = 0;
        place -= (walk->counts[loop] - 1) * walk->strides[loop];
      }
      if (loop == walk->loops) return;
      place += walk->strides[loop];
    }
  }
};

// What `select` and `transpose` make of a stored sample.
class SampleView {
 public:
  SampleView(const Source& source, const FieldSpec& spec, const Shape& stored);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const std::vector<AxisPick>& picks() const { return picks_; }
  [[nodiscard]] const std::vector<std::size_t>& order() const { return order_; }

  // What to read for some rows of a part, whose frames are the stored samples.
  [[nodiscard]] Box box(const Part& part, Range rows) const;

  // Gives the first value of the box's first sample, and sets the walk from there.
  const std::byte* locate(const Part& part, const Box& box, const Values& values, Walk& walk) const;

 private:
  std::vector<AxisPick> picks_;     // for each stored axis
  std::vector<std::size_t> order_;  // for each axis of the view, the stored one
  Shape shape_;
};

}  // namespace tutti::io
