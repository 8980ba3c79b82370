#include <hdf5.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "io/inspect/dataset_entry.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

using hdf5::Handle;

constexpr std::int64_t kBlocks = 8;
constexpr double kMostBytesDecoded = 64 << 20;  // for one variable, unless a single chunk is larger
constexpr double kLargestChunk = 512 << 20;
constexpr double kCostOfChunk = 4096;  // what finding one costs, in bytes
constexpr std::int64_t kTextsForAValue = 16;
constexpr std::int64_t kWidestSearch = 128;
constexpr std::int64_t kFewestRows = 8;  // in fewer, some columns may be one-hot by chance

// The bytes that HDF5 goes through to deliver a block.
double cost_of(const DatasetEntry& entry, const Shape& block) {
  auto bytes = static_cast<double>(entry.value_bytes);
  if (entry.chunk.empty()) return bytes * static_cast<double>(element_count(block));
  double chunks = 1;
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    chunks *= static_cast<double>(ceil_div(block[axis], entry.chunk[axis]));
    bytes *= static_cast<double>(entry.filters.empty() ? std::min(entry.chunk[axis], block[axis]) : entry.chunk[axis]);
  }
  return chunks * (bytes + kCostOfChunk);
}

// Shortens the first axes first, so that rows stay whole as long as they can.
Shape block_within(const DatasetEntry& entry, std::int64_t values, double bytes) {
  Shape block = entry.shape;
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    const std::int64_t chunk = entry.chunk.empty() || entry.filters.empty() ? 1 : entry.chunk[axis];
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
  VariableReader(const Handle& dataset, const DatasetEntry& entry, Variable& variable)
      : dataset_(dataset),
        entry_(entry),
        variable_(variable),
        own_shape_(axes_from(variable.shape, entry.shape.size())) {}

  void sample(std::int64_t most_values, double& budget) {
    const bool is_text = variable_.type == "text";
    const auto weight = is_text ? kTextsForAValue + static_cast<std::int64_t>(entry_.value_bytes / 8) : 1;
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
      is_text ? read_texts(start, block) : read_numbers(start, block, numbers);
    }
    if (const std::size_t bits = variable_.unsigned_bits; bits > 0) {
      for (double& number : numbers) number += number < 0 ? std::ldexp(1, static_cast<int>(bits)) : 0;
    }
    variable_.packing.mask(numbers);
    note_numbers(numbers, concatenate(block, own_shape_));
  }

 private:
  // `type` is that of the variable's values in memory.
  void read(const Shape& start, const Shape& block, Handle type, void* values) const {
    if (!own_shape_.empty()) {
      const std::vector<hsize_t> extents(own_shape_.begin(), own_shape_.end());
      type = Handle(H5Tarray_create2(type.get(), static_cast<unsigned>(extents.size()), extents.data()));
    }
    if (!variable_.member.empty()) {
      Handle compound(H5Tcreate(H5T_COMPOUND, H5Tget_size(type.get())));
      H5Tinsert(compound.get(), variable_.member.c_str(), 0, type.get());
      type = std::move(compound);
    }
    std::vector<hsize_t> first(start.begin(), start.end());
    std::vector<hsize_t> count(block.begin(), block.end());
    if (entry_.letters > 0) {
      first.push_back(0);
      count.push_back(entry_.letters);
    }
    const Handle in_file(H5Dget_space(dataset_.get()));
    if (!block.empty())
      H5Sselect_hyperslab(in_file.get(), H5S_SELECT_SET, first.data(), nullptr, count.data(), nullptr);
    const Handle in_memory(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
    if (H5Dread(dataset_.get(), type.get(), in_memory.get(), in_file.get(), H5P_DEFAULT, values) < 0) {
      const std::string cause = hdf5::last_error();
      const std::string rows =
          block.empty() ? "its value" : fmt::format("rows {} to {}", start[0], start[0] + block[0] - 1);
      reject("{} cannot be read ({}); the file may be damaged", rows, cause);
    }
  }

  void read_numbers(const Shape& start, const Shape& block, std::vector<double>& numbers) const {
    const std::size_t before = numbers.size();
    numbers.resize(before + element_count(block) * element_count(own_shape_));
    read(start, block, Handle(H5Tcopy(H5T_NATIVE_DOUBLE)), &numbers[before]);
  }

  void read_texts(const Shape& start, const Shape& block) const {
    Handle type(H5Dget_type(dataset_.get()));
    if (!variable_.member.empty()) {
      type = Handle(H5Tget_member_type(type.get(), H5Tget_member_index(type.get(), variable_.member.c_str())));
    }
    const bool is_variable = H5Tis_variable_str(type.get()) > 0;
    const std::size_t size = entry_.letters > 0 ? entry_.value_bytes : H5Tget_size(type.get());
    std::vector<char> bytes(element_count(block) * size);
    read(start, block, std::move(type), bytes.data());
    for (std::size_t at = 0; at < bytes.size(); at += size, ++variable_.values.count) {
      if (char* text = nullptr; is_variable) {
        std::memcpy(static_cast<void*>(&text), &bytes[at], sizeof text);
        variable_.values.texts.emplace(text == nullptr ? "" : text);
        H5free_memory(text);
      } else {
        variable_.values.texts.emplace(&bytes[at], strnlen(&bytes[at], size));
      }
    }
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

  const Handle& dataset_;
  const DatasetEntry& entry_;
  Variable& variable_;
  Shape own_shape_;
};

}  // namespace

void sample_values(const Handle& dataset, DatasetEntry& entry, std::int64_t most_values, double& budget) {
  try {
    for (Variable& variable : entry.variables) {
      if (!entry.problem.empty() || variable.kind == Variable::Kind::other || element_count(variable.shape) == 0 ||
          element_count(entry.shape) == 0)
        continue;
      VariableReader(dataset, entry, variable).sample(most_values, budget);
    }
  } catch (const InputError& error) {
    entry.problem = error.what();
  }
}

}  // namespace tutti::io
