#include "io/samples/variable.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

void check_size(const Part& part) {
  const Shape shape = part.sample_shape();
  const std::int64_t records = element_count(shape) / std::max<std::int64_t>(1, element_count(part.array.inner_shape));
  if (records == 0 || part.row_bytes() == 0)
    reject("{} is empty: its samples have shape {}", part.array.label(), to_string(shape));
  if (records > kLargestSampleBytes / std::max(part.array.record.bytes, part.array.record.scalar.bytes)) {
    reject("{} has samples of shape {}, but a sample may take at most {}. Check sample_axis, or set data.patches",
           part.array.label(), to_string(shape), format_bytes(kLargestSampleBytes));
  }
}

// The members of a compound share their records, unless these are picked apart on the way.
std::uint64_t key_of_records(const StoredArray& array) {
  const bool is_picked = array.access == StoredArray::Access::library || array.is_ragged() ||
                         array.record.scalar.kind == Scalar::Kind::text_pointer;
  return stable_hash(fmt::format("{}\n{}\n{}", array.file, array.name, is_picked ? array.member : ""));
}

}  // namespace

bool are_reordered(std::vector<std::string> first, std::vector<std::string> second) {
  if (first == second) return false;
  std::erase_if(first, [&](const std::string& name) { return std::ranges::count(second, name) == 0; });
  std::erase_if(second, [&](const std::string& name) { return std::ranges::count(first, name) == 0; });
  return first != second && std::ranges::is_permutation(first, second);
}

Variable::Variable(std::vector<Part> parts, bool is_cut) : parts_(std::move(parts)), is_cut_(is_cut) {
  const std::string all = label();
  std::erase_if(parts_, [](const Part& part) { return part.frames().size() == 0; });
  if (parts_.empty()) reject("{} is empty: it has no samples", all);
  Shape shape = parts_.front().sample_shape();
  const StoredArray* named = nullptr;
  for (const Part& part : parts_) {
    if (named == nullptr && !part.array.dimensions.empty()) named = &part.array;
    if (named != nullptr && are_reordered(part.array.dimensions, named->dimensions)) {
      reject("{0} has the dimensions ({1}), but {2} has ({3}). Store them in one order, as with ncpdq -a {4}",
             part.array.label(), join(part.array.dimensions), named->label(), join(named->dimensions),
             join(named->dimensions, ","));
    }
    const bool is_alike = part.sample_shape() == shape;
    if (!is_alike && (!is_cut || part.sample_shape().size() != shape.size())) {
      reject(
          "samples of {} have shape {}, but those of {} have shape {}. All samples need one shape; pad them with "
          "pad_to, or set data.patches",
          part.array.label(), to_string(part.sample_shape()), parts_[first_alike_.back()].array.label(),
          to_string(shape));
    }
    if (!is_alike) shape = part.sample_shape();
    if (!is_cut) check_size(part);
    first_alike_.push_back(is_alike && !first_alike_.empty() ? first_alike_.back() : first_alike_.size());
    records_keys_.push_back(key_of_records(part.array));
    starts_.push_back(frames() + part.frames().size());
    if (frames() > kMaxElements) reject("{} has more than 2^46 samples", all);
    row_bytes_ = std::max(row_bytes_, part.row_bytes());
    bytes_ += static_cast<double>(part.row_bytes()) * static_cast<double>(part.frames().size());
    chunk_rows_ = std::max(chunk_rows_, is_cut ? part.piece_frames() : std::min(part.chunk_rows(), part.rows.end));
    chunk_bytes_ = std::max(chunk_bytes_, part.array.chunk_bytes());
  }
}

std::size_t Variable::part_of(std::int64_t frame) const {
  return std::ranges::upper_bound(starts_, frame) - starts_.begin() - 1;
}

std::string Variable::label() const {
  const std::string first = parts_.front().array.label();
  return parts_.size() == 1 ? first : fmt::format("{} (with {} more)", first, parts_.size() - 1);
}

void Variable::add_blocks(std::size_t index, std::int64_t size, std::vector<std::int64_t>& starts) const {
  const Part& part = parts_[index];
  const Range frames = part.frames();
  std::int64_t chunk = is_cut_ ? part.piece_frames() : part.chunk_rows();
  if (size >= part.steps()) chunk = round_up(chunk, part.steps());
  const std::int64_t step = size < chunk ? size : size - size % chunk;
  // A trajectory that is longer than a block has chunks of its own.
  const std::int64_t period = size < part.steps() ? part.steps() : frames.end;
  for (std::int64_t frame = frames.begin; frame < frames.end;) {
    starts.push_back(starts_[index] + frame - frames.begin);
    frame += std::min(step - frame % period % step, period - frame % period);
  }
}

std::vector<std::int64_t> Variable::blocks(std::int64_t size) const {
  std::vector<std::int64_t> starts;
  for (std::size_t index = 0; index < parts_.size(); ++index) add_blocks(index, size, starts);
  starts.push_back(frames());
  if (!is_cut_) return starts;
  std::vector<std::int64_t> joined{0};
  for (std::size_t block = 1; block + 1 < starts.size(); ++block) {
    if (starts[block + 1] - joined.back() > size) joined.push_back(starts[block]);
  }
  joined.push_back(frames());
  return joined;
}

}  // namespace tutti::io
