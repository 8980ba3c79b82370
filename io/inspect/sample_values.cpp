#include <algorithm>
#include <cmath>
#include <cstring>

#include "io/formats/reader/array_reader.h"
#include "io/inspect/dataset_entry.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr std::int64_t kBlocks = 8;
constexpr double kMostBytesDecoded = 64 << 20;  // for one variable, unless a single chunk is larger
constexpr double kLargestChunk = 512 << 20;
constexpr double kCostOfChunk = 4096;  // what finding one costs, in bytes
constexpr std::int64_t kTextsForAValue = 16;
constexpr std::int64_t kWidestSearch = 128;
constexpr std::int64_t kFewestRows = 8;  // in fewer, some columns may be one-hot by chance

// The bytes that a reader goes through to deliver a block.
double cost_of(const DatasetEntry& entry, const Shape& block) {
  auto bytes = static_cast<double>(entry.value_bytes);
  if (entry.chunk.empty()) return bytes * static_cast<double>(element_count(block));
  double chunks = 1;
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    chunks *= static_cast<double>(ceil_div(block[axis], entry.chunk[axis]));
    bytes *= static_cast<double>(entry.chunk[axis]);
  }
  return chunks * (bytes + kCostOfChunk);
}

// Shortens the first axes first, so that rows stay whole as long as they can.
Shape block_within(const DatasetEntry& entry, std::int64_t values, double bytes) {
  Shape block = entry.shape;
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    const std::int64_t chunk = entry.chunk.empty() ? 1 : entry.chunk[axis];
    while (block[axis] > 1 &&
           (element_count(block) > values || (block[axis] > chunk && cost_of(entry, block) > bytes))) {
      block[axis] = ceil_div<std::int64_t>(block[axis], 2);
    }
  }
  return block;
}

// The widest run of columns in which each row has one 1, and otherwise zeros.
std::optional<Range> find_one_hot(const std::vector<double>& values, std::int64_t width) {
  const std::int64_t rows = std::ssize(values) / width;
  const bool tries_parts = width <= kWidestSearch && rows >= kFewestRows;
  std::optional<Range> widest;
  for (std::int64_t first = 0; first < (tries_parts ? width : 1); ++first) {
    std::vector<bool> has_one(rows);
    std::int64_t ones = 0;
    for (std::int64_t column = first; column < width; ++column) {
      const std::int64_t ones_before = ones;
      std::int64_t row = 0;
      for (; row < rows; ++row) {
        const double value = values[row * width + column];
        if (value == 0) continue;
        if (value != 1 || has_one[row]) break;
        has_one[row] = true;
        ++ones;
      }
      if (row < rows) break;
      const Range run{first, column + 1};
      const bool is_complete =
          ones == rows && ((tries_parts && ones > ones_before && ones_before > 0) || run.size() == width);
      if (is_complete && run.size() > (widest ? widest->size() : 1)) widest = run;
    }
  }
  return widest;
}

std::vector<double> column_of(const std::vector<double>& values, std::int64_t width, std::int64_t column) {
  std::vector<double> result;
  for (std::int64_t i = column; i < std::ssize(values); i += width) result.push_back(values[i]);
  return result;
}

bool are_distinct(std::vector<double> column) {
  const auto is_whole = [](double value) { return value == std::trunc(value); };
  if (std::ssize(column) < kFewestRows || !std::ranges::all_of(column, is_whole)) return false;
  std::ranges::sort(column);
  return std::ranges::adjacent_find(column) == column.end();
}

// Row numbers ascend, perhaps with gaps, or are all there in any order.
bool counts_rows(const std::vector<double>& column) {
  if (!are_distinct(column)) return false;
  const auto [lowest, highest] = std::ranges::minmax(column);
  return std::ranges::is_sorted(column) || highest - lowest + 1 == static_cast<double>(column.size());
}

class VariableReader {
 public:
  VariableReader(StoredArray array, const DatasetEntry& entry, VariableEntry& variable)
      : array_(std::move(array)),
        entry_(entry),
        variable_(variable),
        own_shape_(axes_from(variable.shape, entry.shape.size())) {}

  void sample(std::int64_t most_values, double& budget) {
    const bool is_text = variable_.type == "text";
    const auto weight =
        is_text || variable_.is_ragged ? kTextsForAValue + static_cast<std::int64_t>(entry_.value_bytes / 8) : 1;
    const std::int64_t most = most_values / weight / element_count(own_shape_);
    Shape block = block_within(entry_, most, kMostBytesDecoded);
    if (block != entry_.shape) block = block_within(entry_, most / kBlocks, kMostBytesDecoded / kBlocks);
    const double cost = cost_of(entry_, block);
    const auto affordable = static_cast<std::int64_t>(std::max(2.0, kMostBytesDecoded / cost));
    const std::int64_t blocks = std::min({kBlocks, affordable, element_count(entry_.shape) / element_count(block)});
    const bool is_too_dear = most == 0 || cost > kLargestChunk || budget <= 0 || (is_text && !own_shape_.empty());
    if (is_too_dear || block != entry_.shape) variable_.values.is_all = false;
    if (is_too_dear) return;

    std::vector<double> numbers;
    for (std::int64_t index = 0; index < blocks; ++index) {
      budget -= cost;
      // From the first corner to the last, since files are often sorted.
      Shape start(block.size());
      for (std::size_t axis = 0; index > 0 && axis < block.size(); ++axis) {
        start[axis] = (entry_.shape[axis] - block[axis]) * index / (blocks - 1);
      }
      read(start, block, numbers);
    }
    variable_.packing.mask(numbers);
    note_numbers(numbers, variable_.is_ragged ? Shape{} : concatenate(block, own_shape_));
  }

 private:
  void read(const Shape& start, const Shape& block, std::vector<double>& numbers) {
    Box box = whole(array_);
    for (std::size_t axis = 0; axis < block.size(); ++axis) box[axis] = {start[axis], start[axis] + block[axis]};
    Values values;
    try {
      values = reader_.read(array_, box, std::nullopt);
    } catch (const InputError& error) {
      const std::string_view message = error.what();
      if (block.empty() || !message.starts_with(array_.label() + ": ")) throw;
      reject("rows {} to {}{}", box[0].begin, box[0].end - 1, message.substr(array_.label().size() + 1));
    }
    for (std::int64_t index = 0, count = element_count(block); index < count; ++index) {
      const std::byte* record = values.first;
      for (std::int64_t rest = index, axis = std::ssize(block); axis-- > 0; rest /= block[axis]) {
        record += rest % block[axis] * values.strides[axis];
      }
      take(record, numbers);
    }
  }

  void take(const std::byte* record, std::vector<double>& numbers) {
    constexpr std::size_t kMostItems = 1024;
    const Scalar& scalar = array_.record.scalar;
    ValueSample& sample = variable_.values;
    RaggedRow row{1, record};
    if (array_.is_ragged()) {
      std::memcpy(&row, record, sizeof row);
      sample.longest_row = std::max(sample.longest_row, static_cast<std::int64_t>(row.length));
    } else if (scalar.is_text()) {
      sample.texts.emplace(array_.text(record));
      ++sample.count;
    }
    const std::int64_t count = static_cast<std::int64_t>(std::min(row.length, kMostItems)) * element_count(own_shape_);
    if (scalar.is_text() || count == 0) return;
    numbers.resize(numbers.size() + count);
    widen(scalar, row.items, scalar.bytes, count, &numbers[numbers.size() - count]);
  }

  void note_numbers(const std::vector<double>& numbers, const Shape& block) const {
    if (numbers.empty()) return;
    ValueSample& sample = variable_.values;
    for (const double value : numbers) {
      if (std::isnan(value)) {
        ++sample.missing;
      } else if (std::isinf(value)) {
        ++sample.infinite;
      } else {
        sample.lowest = std::min(sample.lowest, value);
        sample.highest = std::max(sample.highest, value);
        sample.are_whole = sample.are_whole && value == std::trunc(value);
      }
    }
    const bool has_whole_rows = !block.empty() && block.size() <= 2 && block.back() == variable_.shape.back();
    if (sample.count == 0 || sample.one_hot) {
      sample.one_hot = has_whole_rows ? find_one_hot(numbers, block.back()) : std::nullopt;
    }
    if (const std::int64_t width = block.size() == 2 ? block[1] : 1; block.size() == 1 || has_whole_rows) {
      // MATLAB keeps a column as one row.
      const std::int64_t columns = variable_.shape[0] == 1 ? 1 : width;
      sample.first_column_counts = counts_rows(column_of(numbers, columns, 0));
      sample.last_column_counts = counts_rows(column_of(numbers, columns, columns - 1));
      sample.are_distinct = columns == 1 && are_distinct(numbers);
    }
    sample.count += std::ssize(numbers);
  }

  StoredArray array_;
  ArrayReader reader_;
  const DatasetEntry& entry_;
  VariableEntry& variable_;
  Shape own_shape_;
};

}  // namespace

void sample_values(ArrayFile& file, const std::string& path, DatasetEntry& entry, std::int64_t most_values,
                   double& budget) {
  try {
    for (VariableEntry& variable : entry.variables) {
      if (!entry.problem.empty() || variable.kind == VariableEntry::Kind::other || element_count(variable.shape) == 0 ||
          element_count(entry.shape) == 0)
        continue;
      VariableReader(file.describe(path, variable.member, false), entry, variable).sample(most_values, budget);
    }
  } catch (const InputError& error) {
    entry.problem = without_label(error.what(), file, path);
  }
}

}  // namespace tutti::io
