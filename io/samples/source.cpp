#include "io/samples/source.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// Each rank holds a table of them.
constexpr std::int64_t kMostBlocks = std::int64_t{1} << 24;

const Variable& with_largest_chunks(const std::vector<Variable>& variables) {
  return *std::ranges::max_element(variables, {},
                                   [](const Variable& each) { return each.row_bytes() * each.chunk_rows(); });
}

Source::Layout of_whole_frames(std::vector<Part> parts) {
  Source::Layout layout;
  auto samples = std::make_shared<SampleList>();
  samples->anchors = layout.variables.emplace_back(std::move(parts)).frames();
  samples->kept.add({0, samples->anchors});
  layout.samples = std::move(samples);
  return layout;
}

}  // namespace

Source::Source(Layout layout) : layout_(std::make_shared<const Layout>(std::move(layout))), samples_(layout_->samples) {
  for (const Variable& variable : variables()) {
    row_bytes_ += variable.row_bytes();
    chunk_bytes_ = std::max(chunk_bytes_, variable.chunk_bytes());
  }
  chunk_rows_ = with_largest_chunks(variables()).chunk_rows();
}

Source::Source(std::vector<Part> parts, std::shared_ptr<const Supplier> supplier)
    : Source(of_whole_frames(std::move(parts))) {
  supplier_ = std::move(supplier);
}

std::int64_t Source::rows_before(std::int64_t frame) const {
  const std::optional<RowOwners>& owners = layout_->owners;
  return samples_->kept.count_before(owners ? owners->first_row(frame) : frame);
}

Source Source::first(std::shared_ptr<const SampleList> shorter) const {
  Source source = *this;
  source.samples_ = std::move(shorter);
  return source;
}

Range Source::rows_of(std::size_t part) const {
  const Range frames = variables().front().frames_of(part);
  return {rows_before(frames.begin), rows_before(frames.end)};
}

std::vector<std::string> Source::dimensions() const {
  const auto named = std::ranges::find_if(parts(), [](const Part& part) { return !part.array.dimensions.empty(); });
  return named == parts().end() ? std::vector<std::string>{} : named->array.dimensions;
}

std::vector<std::int64_t> Source::blocks(std::int64_t size) const {
  const Variable& widest = with_largest_chunks(variables());
  if (widest.frames() / size > kMostBlocks) {
    reject("{} would be read in over {} blocks. Raise data.shuffle_block", label(), format_count(kMostBlocks));
  }
  std::vector<std::int64_t> starts = widest.blocks(size);
  // A block's windows then begin in its own chunks, and reach only into those after it.
  const std::int64_t shift = has_frame_for_each_anchor() ? -samples_->span().begin : 0;
  for (std::int64_t& start : starts) start = rows_before(start + shift);
  starts.erase(std::ranges::unique(starts).begin(), starts.end());
  return starts;
}

std::int64_t Source::block_rows(std::size_t bytes) const {
  const std::int64_t frames = variables().front().frames();
  const std::int64_t wanted =
      std::max(static_cast<std::int64_t>(bytes) / row_bytes_, ceil_div(frames, kMostBlocks / 2));
  std::int64_t longest = is_cut() ? frames : 1;
  for (const Part& part : parts()) longest = std::max(longest, part.rows.end);
  return std::min(std::max<std::int64_t>(wanted / chunk_rows_, 1) * chunk_rows_, longest);
}

Sources first_rows(const Sources& sources, std::int64_t rows) {
  if (rows >= sources.front()->rows()) return sources;
  const auto shorter = std::make_shared<SampleList>(sources.front()->samples());
  shorter->kept = shorter->kept.slice({0, rows});
  Sources cut;
  for (const auto& source : sources) cut.push_back(std::make_shared<const Source>(source->first(shorter)));
  return cut;
}

}  // namespace tutti::io
