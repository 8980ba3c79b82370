#include "io/samples/source.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// Each rank holds a table of them.
constexpr std::int64_t kMostBlocks = std::int64_t{1} << 24;

void check_size(const Part& part) {
  const Shape shape = part.sample_shape();
  const std::int64_t records = element_count(shape) / std::max<std::int64_t>(1, element_count(part.array.inner_shape));
  if (records == 0 || part.row_bytes() == 0)
    reject("{} is empty: its samples have shape {}", part.array.label(), to_string(shape));
  if (records > kLargestSampleBytes / std::max(part.array.record.bytes, part.array.record.scalar.bytes)) {
    reject("{} has samples of shape {}, but a sample may take at most {}. Check sample_axis, or store smaller samples",
           part.array.label(), to_string(shape), format_bytes(kLargestSampleBytes));
  }
}

}  // namespace

bool are_reordered(std::vector<std::string> first, std::vector<std::string> second) {
  if (first == second) return false;
  std::erase_if(first, [&](const std::string& name) { return std::ranges::count(second, name) == 0; });
  std::erase_if(second, [&](const std::string& name) { return std::ranges::count(first, name) == 0; });
  return first != second && std::ranges::is_permutation(first, second);
}

Shape Part::sample_shape() const {
  Shape shape = concatenate(array.shape, array.inner_shape);
  if (array.ends_in_letters) shape.pop_back();
  if (axis) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(*axis));
  return shape;
}

std::int64_t Part::row_bytes() const {
  std::int64_t bytes = array.record.bytes;
  for (std::size_t each = 0; each < array.shape.size(); ++each) bytes *= each == axis ? 1 : array.shape[each];
  return bytes;
}

std::int64_t Part::chunk_rows() const {
  if (!axis) return 1;
  if (!array.chunk.empty()) return array.chunk[*axis];
  // Behind another axis, a sample is scattered all over the dataset, and each piece is a read of its own.
  constexpr std::int64_t kSmallestRead = 1024;
  std::int64_t piece = array.record.bytes;
  for (std::size_t each = *axis + 1; each < array.shape.size(); ++each) piece *= array.shape[each];
  return piece == row_bytes() ? 1 : ceil_div(kSmallestRead, piece);
}

std::string Part::label(std::int64_t row) const {
  return axis ? fmt::format("{}, row {}", array.label(), row) : array.label();
}

Source::Source(std::vector<Part> parts, std::shared_ptr<const Supplier> supplier)
    : parts_(std::move(parts)), supplier_(std::move(supplier)) {
  const std::string all = label();
  std::erase_if(parts_, [](const Part& part) { return part.rows.size() == 0; });
  if (parts_.empty()) reject("{} is empty: it has no samples", all);
  const Shape shape = sample_shape();
  const StoredArray* named = nullptr;
  for (const Part& part : parts_) {
    if (named == nullptr && !part.array.dimensions.empty()) named = &part.array;
    if (named != nullptr && are_reordered(part.array.dimensions, named->dimensions)) {
      reject("{0} has the dimensions ({1}), but {2} has ({3}). Store them in one order, as with ncpdq -a {4}",
             part.array.label(), join(part.array.dimensions), named->label(), join(named->dimensions),
             join(named->dimensions, ","));
    }
    if (part.sample_shape() != shape) {
      reject("samples of {} have shape {}, but those of {} have shape {}. All samples need one shape; pad or crop them",
             part.array.label(), to_string(part.sample_shape()), parts_.front().array.label(), to_string(shape));
    }
    check_size(part);
    starts_.push_back(rows() + part.rows.size());
    if (rows() > kMaxElements) reject("{} has more than 2^46 samples", all);
    row_bytes_ = std::max(row_bytes_, part.row_bytes());
    chunk_rows_ = std::max(chunk_rows_, std::min(part.chunk_rows(), part.rows.end));
    chunk_bytes_ = std::max(chunk_bytes_, part.array.chunk_bytes());
  }
}

std::size_t Source::part_of(std::int64_t row) const {
  return std::ranges::upper_bound(starts_, row) - starts_.begin() - 1;
}

std::vector<std::string> Source::dimensions() const {
  const auto named = std::ranges::find_if(parts_, [](const Part& part) { return !part.array.dimensions.empty(); });
  return named == parts_.end() ? std::vector<std::string>{} : named->array.dimensions;
}

std::string Source::label() const {
  const std::string first = parts_.front().array.label();
  return parts_.size() == 1 ? first : fmt::format("{} (with {} more)", first, parts_.size() - 1);
}

std::vector<std::int64_t> Source::blocks(std::int64_t size) const {
  if (rows() / size > kMostBlocks) {
    reject("{} would be read in over {} blocks. Raise data.shuffle_block", label(), format_count(kMostBlocks));
  }
  std::vector<std::int64_t> starts;
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    const std::int64_t step = size < part.chunk_rows() ? size : size - size % part.chunk_rows();
    for (std::int64_t row = part.rows.begin; row < part.rows.end; row += step - row % step) {
      starts.push_back(starts_[index] + row - part.rows.begin);
    }
  }
  starts.push_back(rows());
  return starts;
}

std::int64_t Source::block_rows(std::size_t bytes) const {
  const std::int64_t wanted =
      std::max(static_cast<std::int64_t>(bytes) / row_bytes_, ceil_div(rows(), kMostBlocks / 2));
  std::int64_t longest_part = 1;
  for (const Part& part : parts_) longest_part = std::max(longest_part, part.rows.end);
  return std::min(std::max<std::int64_t>(wanted / chunk_rows_, 1) * chunk_rows_, longest_part);
}

}  // namespace tutti::io
