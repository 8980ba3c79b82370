#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/samples/sample_list.h"
#include "io/samples/variable.h"

namespace tutti::io {

struct Supplier;

// The ranks that see the same files, and divide the work on them: all of a job's, those of a node with its own copies,
// or one alone.
struct Sharers {
  int index = 0;  // this rank's
  int count = 1;
};

// Where a field's samples are stored. Its rows are the samples of the list, which all of a split's sources share.
class Source {
 public:
  struct Layout {
    std::vector<Variable> variables;
    std::shared_ptr<const SampleList> samples;
    std::optional<RowOwners> owners;  // if a frame serves many anchors: those of its trajectory or its file
    bool is_cut = false;              // a sample is regions of frames, and not simply one frame
    Sharers sharers;
  };

  explicit Source(Layout layout);
  // Each frame is a sample.
  explicit Source(std::vector<Part> parts, std::shared_ptr<const Supplier> supplier = nullptr);

  // Null for files. Else the only part just describes the supplier's values.
  [[nodiscard]] const Supplier* supplier() const { return supplier_.get(); }

  [[nodiscard]] const std::vector<Variable>& variables() const { return layout_->variables; }
  [[nodiscard]] const SampleList& samples() const { return *samples_; }
  [[nodiscard]] Sharers sharers() const { return layout_->sharers; }
  [[nodiscard]] bool is_cut() const { return layout_->is_cut; }
  [[nodiscard]] bool has_frame_for_each_anchor() const { return !layout_->owners; }
  // The size of its patches; empty if it has none.
  [[nodiscard]] const Shape& patch() const { return patch_; }
  void take_patches(Shape size) { patch_ = std::move(size); }

  [[nodiscard]] std::int64_t rows() const { return samples_->size(); }
  // At step 0.
  [[nodiscard]] std::int64_t frame_of(std::int64_t row) const {
    return layout_->owners ? layout_->owners->owner_of(samples_->kept[row]) : samples_->kept[row];
  }
  [[nodiscard]] std::int64_t rows_before(std::int64_t frame) const;

  // The same, with only its first rows.
  [[nodiscard]] Source first(std::shared_ptr<const SampleList> shorter) const;

  // These are the first variable's.
  [[nodiscard]] const std::vector<Part>& parts() const { return variables().front().parts(); }
  [[nodiscard]] Range rows_of(std::size_t part) const;
  [[nodiscard]] std::size_t part_of(std::int64_t row) const { return variables().front().part_of(frame_of(row)); }
  [[nodiscard]] Shape sample_shape() const { return parts().front().sample_shape(); }
  [[nodiscard]] std::string label() const { return variables().front().label(); }

  // netCDF's names of the axes, in the first part that has them.
  [[nodiscard]] std::vector<std::string> dimensions() const;

  // Of one frame of each variable, and the largest of any.
  [[nodiscard]] std::int64_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] std::int64_t chunk_rows() const { return chunk_rows_; }
  [[nodiscard]] std::int64_t chunk_bytes() const { return chunk_bytes_; }

  // The first rows of blocks, and then the end. A block's samples begin in at most `size` frames, which are whole
  // chunks if one fits.
  [[nodiscard]] std::vector<std::int64_t> blocks(std::int64_t size) const;

  // Frames of a block that take about `bytes`, and at least one chunk.
  [[nodiscard]] std::int64_t block_rows(std::size_t bytes) const;

 private:
  std::shared_ptr<const Layout> layout_;
  std::shared_ptr<const SampleList> samples_;
  std::shared_ptr<const Supplier> supplier_;
  Shape patch_;
  std::int64_t row_bytes_ = 0;
  std::int64_t chunk_rows_ = 1;
  std::int64_t chunk_bytes_ = 0;
};

// One for each field, and then one for the foreground of patches if there is any.
using Sources = std::vector<std::shared_ptr<const Source>>;

// With at most this many samples.
Sources first_rows(const Sources& sources, std::int64_t rows);

}  // namespace tutti::io
