#pragma once

#include "io/samples/sample_view.h"

namespace tutti::io {

// Values of one stored array, and where they go among a sample's.
struct Region {
  struct Axis {
    std::int64_t first;
    std::int64_t count;
    std::int64_t step;    // in the array; above 0
    std::int64_t stride;  // in the sample
  };

  std::size_t variable = 0;
  std::size_t part = 0;
  std::int64_t place = 0;  // of its first value
  std::size_t axes = 0;    // the dataset's, then that of a ragged row, then those of an array type
  std::array<Axis, kMostAxes + 1> along;
};

// Which regions make up a field's samples, where its variables' frames have these shapes. It joins the variables and
// the steps, and applies `select` and `transpose`.
class SampleCut {
 public:
  // A frame of each variable. Rejects shapes that cannot be joined.
  struct Frame {
    const Part* part;
    std::int64_t length;  // of a ragged row

    bool operator==(const Frame&) const = default;
  };
  SampleCut(const Source& source, const FieldSpec& spec, const std::vector<Frame>& frames);

  // Of the whole sample. An empty one has a made-up length in place of its 0.
  [[nodiscard]] const Shape& shape() const { return view_.shape(); }
  [[nodiscard]] const SampleView& view() const { return view_; }
  [[nodiscard]] bool is_empty() const { return is_empty_; }

  // Those of the box of the sample with this corner and size, which lies dense in memory. `frame` is that of step 0.
  void list_regions(const Source& source, const FieldSpec& spec, std::int64_t frame, const Coordinates& corner,
                    const Coordinates& size, std::vector<Region>& regions) const;

 private:
  static constexpr std::size_t kNewAxis = kMostAxes + 1;

  // A variable's place in the joined frame.
  struct Entry {
    Shape stored;
    std::vector<AxisPick> picks;    // of its own `select`
    std::vector<std::size_t> axes;  // for each axis of the joined frame, the stored one
    std::vector<Range> covered;     // of each axis of the joined frame
  };

  // Gives the shape of a sample before `select`.
  Shape join_variables(const FieldSpec& spec, const std::vector<Frame>& frames);
  static void add_steps(const Variable& variable, const FieldSpec& spec, std::int64_t frame, Region::Axis steps,
                        const Region& in_frame, std::vector<Region>& regions);

  std::vector<Entry> entries_;
  bool is_empty_ = false;
  SampleView view_;
};

// The frames of a row at step 0, with a made-up length for ragged ones.
std::vector<SampleCut::Frame> frames_at(const Source& source, const FieldSpec& spec, std::int64_t row);

// The rows from which on the stored frames have another shape. The first is 0.
std::vector<std::int64_t> shape_changes(const Source& source);

}  // namespace tutti::io
