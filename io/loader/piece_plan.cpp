#include "io/loader/piece_plan.h"

#include <map>

#include "io/loader/piece_cache.h"

namespace tutti::io {
namespace {

// For each variable, the share of a frame that lies in the pieces which the first sample touches; or at most,
// that a patch of it does.
std::vector<double> touched_shares(const Field& field, const Shape& patch) {
  const Source& source = field.source();
  const SampleCut cut(source, field.spec(), frames_at(source, field.spec(), 0));
  std::vector<double> shares(source.variables().size(), cut.is_empty() ? 1 : 0);
  Coordinates size{};
  std::ranges::copy_backward(patch, std::ranges::copy(cut.shape(), size.begin()).out);
  std::vector<Region> regions;
  if (!cut.is_empty()) cut.list_regions(source, field.spec(), source.frame_of(0), {}, size, regions);
  for (const Region& region : regions) {
    const Part& part = source.variables()[region.variable].parts()[region.part];
    const Shape piece = part.piece_shape();
    double& share = shares[region.variable] = 1;
    for (std::size_t axis = 0; axis < piece.size(); ++axis) {
      if (part.counts_frames(axis)) continue;
      const auto [first, count, step, stride] = region.along[axis];
      const std::int64_t start = patch.empty() ? first % piece[axis] : piece[axis] - 1;
      const std::int64_t pieces = std::min(count, (start + (count - 1) * step) / piece[axis] + 1);
      share *= std::min(1.0, static_cast<double>(pieces * piece[axis]) / static_cast<double>(part.array.shape[axis]));
    }
  }
  return shares;
}

// What a cache takes for each byte of a variable's values.
double cost_of_keeping(const Variable& variable) {
  const Part& part = variable.parts().front();
  const std::int64_t bytes = element_count(part.piece_shape()) * part.array.record.bytes;
  return 1 + static_cast<double>(PieceCache::kOverhead) / static_cast<double>(bytes);
}

}  // namespace

std::int64_t bytes_around_patch(const Field& field) {
  const std::vector<double> shares = touched_shares(field, field.source().patch());
  double bytes = 0;
  for (std::size_t index = 0; const Variable& variable : field.source().variables()) {
    bytes += shares[index++] * cost_of_keeping(variable) * static_cast<double>(variable.parts().front().row_bytes());
  }
  return static_cast<std::int64_t>(bytes);
}

PiecePlan::PiecePlan(const std::vector<const Field*>& fields, const Source& pace) : pace_(pace) {
  std::map<std::uint64_t, double> counted;  // the share of each array
  const auto anchors = static_cast<double>(pace.samples().anchors);
  for (const Field* field : fields) {
    const std::vector<double> shares = touched_shares(*field, {});
    for (std::size_t index = 0; const Variable& variable : field->source().variables()) {
      double& known = counted[variable.records_key(0)];
      const double added = std::min(shares[index++], 1 - known);
      const double share = added * cost_of_keeping(variable);
      known += added;
      // A ragged row's items are taken to be as many as it is padded to.
      const StoredArray& array = variable.parts().front().array;
      const auto items = static_cast<double>(array.item_bytes * field->spec().pad_to);
      const double largest = share * (static_cast<double>(variable.row_bytes()) + items);
      if (field->source().has_frame_for_each_anchor()) {
        largest_bytes_ += largest;
        if (variable.chunk_rows() > pace.chunk_rows())
          shared_bytes_ += largest * static_cast<double>(variable.chunk_rows());
      } else {
        (variable.frames() == 1 ? fixed_bytes_ : shared_bytes_) += largest * static_cast<double>(variable.chunk_rows());
      }
      frame_bytes_ += share * (variable.mean_row_bytes() + items) * static_cast<double>(variable.frames()) / anchors;
    }
  }
}

std::int64_t PiecePlan::reach(std::int64_t block_rows) const {
  const SampleList& list = pace_.samples();
  if (list.trajectories && block_rows >= list.trajectories->longest()) return 0;
  return round_up(list.span().size() - 1, pace_.chunk_rows());
}

double PiecePlan::block_bytes(std::int64_t block_rows) const {
  return frame_bytes_ * static_cast<double>(std::max(block_rows, pace_.chunk_rows()) + reach(block_rows)) +
         shared_bytes_;
}

double PiecePlan::all_bytes() const {
  return frame_bytes_ * static_cast<double>(pace_.samples().anchors) + fixed_bytes_;
}

bool PiecePlan::shares_samples() const {
  constexpr std::int64_t kFewChunks = 4;
  return pace_.samples().rules.patches && pace_.row_bytes() * pace_.chunk_rows() > kFewChunks * pace_.chunk_bytes();
}

double PiecePlan::passing_bytes(int threads) const {
  const std::int64_t chunk = pace_.chunk_rows();
  const std::int64_t own = chunk * (shares_samples() ? 1 : threads + (pace_.patch().empty() ? 1 : 0));
  return 1.125 * largest_bytes_ * static_cast<double>(own + reach(chunk)) + 2 * shared_bytes_ + fixed_bytes_;
}

std::int64_t PiecePlan::choose_block(std::int64_t least_rows, double bytes) const {
  constexpr double kBlocksInWindow = 16;
  const SampleList& list = pace_.samples();
  const std::int64_t chunk = pace_.chunk_rows();
  const std::int64_t longest = round_up(list.trajectories ? list.trajectories->longest() : list.anchors, chunk);
  const std::int64_t reached = reach(chunk);
  for (const std::int64_t times : {8, 4, 3}) {
    const std::int64_t rows = std::max(least_rows, std::min(times * reached, longest));
    if (block_bytes(rows) * (times > 3 ? kBlocksInWindow : 1) <= bytes) return rows;
  }
  return std::max(least_rows, std::min(2 * reached, longest));
}

std::int64_t PiecePlan::most_frames(double bytes) const {
  if (bytes >= std::min(passing_bytes(1), all_bytes())) return kMaxElements;
  const auto frames = static_cast<std::int64_t>(bytes / std::max(largest_bytes_, 1.0));
  const std::int64_t reached = pace_.samples().span().size() - 1;
  const std::int64_t room = reached == 0 ? frames : std::max((frames - reached) / 2, frames / 4);
  // Equal parts of a chunk, so that none lies in two.
  const std::int64_t chunk = pace_.chunk_rows();
  return ceil_div(chunk, ceil_div(chunk, std::max<std::int64_t>(room, 1)));
}

}  // namespace tutti::io
