#include "io/formats/reader/array_reader.h"

#include <array>
#include <cstring>

#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

using Access = StoredArray::Access;

// One read of this size costs little more than one of a single value.
constexpr std::int64_t kWindowBytes = 32 << 10;

}  // namespace

void ArrayReader::reserve(std::size_t box_bytes, std::size_t chunk_bytes) {
  release_pointers();
  decoded_.reset();
  box_memory_.reserve(box_bytes);
  decoder_.reserve(chunk_bytes);
}

Values ArrayReader::read(const StoredArray& array, const Box& box, std::optional<std::size_t> row_axis) {
  Stopwatch watch;
  release_pointers();
  row_axis_ = row_axis;
  // The library caches the chunks that it made up, and from then on takes them for stored ones.
  if (std::exchange(holes_, {}).marks != nullptr) array_ = nullptr;
  if (&array != array_) open(array);
  cost_.read_seconds += watch.lap();
  if (array.access == Access::raw_chunks || array.access == Access::zarr) return read_chunks(box);

  const std::int64_t bytes = bytes_of(array, box);
  std::byte* memory = box_memory_.reserve(bytes);
  try {
    if (array.may_have_holes && array.access == Access::library) find_holes(box);
    array.access == Access::by_address ? read_by_address(box, memory) : hdf5_.read(box, memory);
  } catch (const Unreadable& error) {
    unreadable(box, error.what());
  }
  if (array.record.scalar.kind == Scalar::Kind::text_pointer) texts_ = bytes / array.record.scalar.bytes;
  if (array.is_ragged()) ragged_rows_ = bytes / array.record.bytes;
  const Values values = finish(memory, box);
  if (array.is_virtual) close();  // or it would keep open every source that it has touched
  cost_.read_seconds += watch.lap();
  return values;
}

Values ArrayReader::finish(const std::byte* memory, const Box& in_memory) {
  const StoredArray& array = *array_;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (std::min(in_memory[axis].end, array.shape[axis]) <= array.extent[axis]) continue;
    Box beyond = in_memory;
    beyond[axis].begin = std::max(beyond[axis].begin, array.extent[axis]);
    mark_hole(beyond, in_memory);
  }
  holes_.values = memory;
  return {memory + array.record.offset, strides_of(array, in_memory), holes_.marks != nullptr ? &holes_ : nullptr};
}

void ArrayReader::find_holes(const Box& box) {
  if (array_->chunk.empty()) return mark_hole(box, box);
  for_each_chunk(*array_, box, [&](const Box& chunk) {
    if (hdf5_.stored_bytes_of(chunk) == 0) mark_hole(chunk, box);
  });
}

void ArrayReader::mark_hole(const Box& hole, const Box& in_memory) {
  if (holes_.marks == nullptr) {
    const std::int64_t bytes = bytes_of(*array_, in_memory);
    holes_.marks = static_cast<std::byte*>(std::memset(hole_marks_.reserve(bytes), 0, bytes));
  }
  for_each_common_run(*array_, hole, in_memory, [&](std::int64_t /*source*/, std::int64_t target, std::int64_t bytes) {
    std::memset(hole_marks_.data() + target, 1, bytes);
  });
}

void ArrayReader::open(const StoredArray& array) {
  const auto is_hdf5 = [](Access access) { return access == Access::raw_chunks || access == Access::library; };
  const bool is_same_file =
      array_ != nullptr && array_->file == array.file && is_hdf5(array_->access) == is_hdf5(array.access);
  if (!is_same_file) close();
  array_ = nullptr;
  decoded_.reset();
  zarr_.close();
  if (is_hdf5(array.access)) hdf5_.open(array);
  if (array.access == Access::by_address && !plain_file_) {
    plain_file_ = PlainFile(array.file.c_str());
    if (!plain_file_) reject("cannot read the data file '{}': {}", array.file, last_system_error());
  }
  if (!is_same_file) require_stamp(array.file, array.stamp);
  array_ = &array;
}

void ArrayReader::close() {
  array_ = nullptr;
  plain_file_ = {};
  hdf5_.close();
}

void ArrayReader::read_by_address(const Box& box, std::byte* destination) {
  if (array_->row_stride > 0) return read_interleaved(box, destination);
  for_each_common_run(*array_, whole(*array_), box, [&](std::int64_t source, std::int64_t target, std::int64_t bytes) {
    plain_file_.read(array_->address + source, {destination + target, static_cast<std::size_t>(bytes)});
  });
}

// Short rows are picked out of one read.
void ArrayReader::read_interleaved(const Box& box, std::byte* destination) {
  const std::int64_t stride = array_->row_stride;
  const std::int64_t rows_at_once = 8 * stride <= kWindowBytes ? kWindowBytes / stride : 1;
  Box stored = whole(*array_);
  Box wanted = box;
  stored[0] = wanted[0] = {0, 1};
  const std::int64_t stored_bytes = bytes_of(*array_, stored);
  const std::int64_t wanted_bytes = bytes_of(*array_, wanted);
  std::array<std::byte, kWindowBytes> window;
  for_each_piece(box[0], rows_at_once, [&](Range rows) {
    const std::int64_t address = array_->address + rows.begin * stride;
    std::byte* first = destination + (rows.begin - box[0].begin) * wanted_bytes;
    if (rows_at_once > 1) plain_file_.read(address, std::span(window).first((rows.size() - 1) * stride + stored_bytes));
    for_each_common_run(*array_, stored, wanted, [&](std::int64_t source, std::int64_t target, std::int64_t bytes) {
      if (rows_at_once == 1)
        return plain_file_.read(address + source, {first + target, static_cast<std::size_t>(bytes)});
      for (std::int64_t row = 0; row < rows.size(); ++row) {
        std::memcpy(first + row * wanted_bytes + target, &window[row * stride + source], bytes);
      }
    });
  });
}

Values ArrayReader::read_chunks(const Box& box) {
  const StoredArray& array = *array_;
  const std::size_t axes = array.shape.size();
  const Box first = first_chunk_of(array, box);
  bool one_chunk = true;
  for (std::size_t axis = 0; axis < axes; ++axis) one_chunk = one_chunk && box[axis].end <= first[axis].end;
  if (one_chunk) {
    load_chunk(first, first);
    Values values = finish(decoder_.data(), first);
    for (std::size_t axis = 0; axis < axes; ++axis) {
      values.first += (box[axis].begin - first[axis].begin) * values.strides[axis];
    }
    return values;
  }

  std::byte* memory = box_memory_.reserve(bytes_of(array, box));
  for_each_chunk(array, box, [&](const Box& chunk) {
    load_chunk(chunk, box);
    const Stopwatch watch;
    for_each_common_run(array, chunk, box, [&](std::int64_t source, std::int64_t target, std::int64_t bytes) {
      std::memcpy(memory + target, decoder_.data() + source, bytes);
    });
    cost_.decode_seconds += watch.seconds();
  });
  return finish(memory, box);
}

// `in_memory` is the box that the read will give.
void ArrayReader::load_chunk(const Box& chunk, const Box& in_memory) {
  if (decoded_ && std::ranges::equal(*decoded_, chunk, {}, &Range::begin, &Range::begin)) return;
  decoded_.reset();
  try {
    array_->access == Access::zarr ? load_zarr_chunk(chunk) : load_hdf5_chunk(chunk, in_memory);
  } catch (const Unreadable& error) {
    unreadable(within_extent(*array_, chunk).value_or(chunk), error.what());
  }
  decoded_ = chunk;
}

void ArrayReader::load_hdf5_chunk(const Box& chunk, const Box& in_memory) {
  Stopwatch watch;
  const auto chunk_bytes = static_cast<std::size_t>(array_->chunk_bytes());
  std::byte* memory = decoder_.reserve(chunk_bytes);
  std::size_t stored_bytes = 0;
  std::optional<std::uint32_t> skipped;
  {
    const hdf5::Lock lock;
    stored_bytes = hdf5_.stored_bytes_of(chunk);
    if (stored_bytes > 0 && stored_bytes <= ChunkDecoder::room_for(chunk_bytes)) {
      skipped = hdf5_.read_stored_chunk(chunk, {memory, stored_bytes});
    }
  }
  // The library knows the fill value of a chunk that was never written, and what is wrong with any other.
  if (!skipped) hdf5_.read(chunk, memory);
  if (stored_bytes == 0 && array_->may_have_holes) mark_hole(chunk, in_memory);
  cost_.read_seconds += watch.lap();
  if (!skipped) return;
  decoder_.decode(array_->filters, *skipped, stored_bytes, chunk_bytes);
  cost_.decode_seconds += watch.lap();
  ++cost_.chunks;
}

void ArrayReader::load_zarr_chunk(const Box& chunk) {
  Stopwatch watch;
  const std::optional<std::size_t> stored_bytes = zarr_.fetch(*array_, chunk, decoder_);
  cost_.read_seconds += watch.lap();
  zarr_.decode(*array_, stored_bytes, decoder_);
  cost_.decode_seconds += watch.lap();
  if (stored_bytes) ++cost_.chunks;
}

void ArrayReader::release_pointers() {
  if (texts_ > 0) hdf5::DatasetReader::release(box_memory_.data(), sizeof(char*), std::exchange(texts_, 0));
  if (ragged_rows_ > 0) {
    hdf5::DatasetReader::release(box_memory_.data() + offsetof(RaggedRow, items), sizeof(RaggedRow),
                                 std::exchange(ragged_rows_, 0));
  }
  if (zarr_.release_texts()) decoded_.reset();
}

void ArrayReader::unreadable(const Box& box, std::string_view cause) const {
  const std::string rows =
      row_axis_ ? fmt::format(", row {} to row {}", box[*row_axis_].begin, box[*row_axis_].end - 1) : "";
  reject("{}{}: cannot be read ({}). The file may be damaged; copy it again", array_->label(), rows, cause);
}

}  // namespace tutti::io
