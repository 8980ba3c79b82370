#include "io/formats/hdf5/array_reader.h"

#include <hdf5.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "io/formats/hdf5/value_type.h"
#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"

namespace tutti::io::hdf5 {
namespace {

using Access = StoredArray::Access;
using Extents = std::array<hsize_t, kMostAxes>;

// Of a box whose records lie side by side.
Coordinates strides_of(const StoredArray& array, const Box& box) {
  Coordinates strides{};
  std::int64_t stride = array.record.bytes;
  for (std::size_t axis = array.shape.size(); axis-- > 0; stride *= box[axis].size()) strides[axis] = stride;
  stride = array.record.scalar.bytes;
  for (std::size_t axis = array.inner_shape.size(); axis-- > 0; stride *= array.inner_shape[axis]) {
    strides[array.shape.size() + axis] = stride;
  }
  return strides;
}

std::int64_t bytes_of(const StoredArray& array, const Box& box) {
  return array.shape.empty() ? array.record.bytes : strides_of(array, box)[0] * box[0].size();
}

Box whole(const StoredArray& array) {
  Box box;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) box[axis] = {0, array.shape[axis]};
  return box;
}

// Calls move(offset in `from`, offset in `to`, bytes) for each unbroken run of what two dense boxes have in common.
template <class Move>
void for_each_common_run(const StoredArray& array, const Box& from, const Box& to, Move move) {
  const Coordinates from_strides = strides_of(array, from);
  const Coordinates to_strides = strides_of(array, to);
  Coordinates counts{};
  std::int64_t source = 0;
  std::int64_t target = 0;
  std::size_t outer = array.shape.size();
  for (std::size_t axis = 0; axis < outer; ++axis) {
    const std::int64_t begin = std::max(from[axis].begin, to[axis].begin);
    counts[axis] = std::min(from[axis].end, to[axis].end) - begin;
    source += (begin - from[axis].begin) * from_strides[axis];
    target += (begin - to[axis].begin) * to_strides[axis];
  }
  std::int64_t run = array.record.bytes;
  while (outer > 0 && from_strides[outer - 1] == run && to_strides[outer - 1] == run) run *= counts[--outer];

  Coordinates index{};
  for (std::size_t axis = 1; axis > 0;) {
    move(source, target, run);
    for (axis = outer; axis > 0 && ++index[axis - 1] == counts[axis - 1]; --axis) {
      index[axis - 1] = 0;
      source -= (counts[axis - 1] - 1) * from_strides[axis - 1];
      target -= (counts[axis - 1] - 1) * to_strides[axis - 1];
    }
    if (axis == 0) break;
    source += from_strides[axis - 1];
    target += to_strides[axis - 1];
  }
}

Box first_chunk_of(const StoredArray& array, const Box& box) {
  Box chunk;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    const std::int64_t begin = box[axis].begin - box[axis].begin % array.chunk[axis];
    chunk[axis] = {begin, begin + array.chunk[axis]};
  }
  return chunk;
}

template <class Visit>
void for_each_chunk(const StoredArray& array, const Box& box, Visit visit) {
  const std::size_t axes = array.shape.size();
  const Box first = first_chunk_of(array, box);
  Box chunk = first;
  for (std::size_t axis = axes; axis > 0;) {
    visit(chunk);
    for (axis = axes; axis > 0 && chunk[axis - 1].end >= box[axis - 1].end; --axis) chunk[axis - 1] = first[axis - 1];
    if (axis > 0) chunk[axis - 1] = {chunk[axis - 1].end, chunk[axis - 1].end + array.chunk[axis - 1]};
  }
}

// Nothing if all of the box lies beyond the dataset's extent.
std::optional<Box> within_extent(const StoredArray& array, Box box) {
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (box[axis].begin >= array.extent[axis]) return std::nullopt;
    box[axis].end = std::min(box[axis].end, array.extent[axis]);
  }
  return box;
}

Extents origin_of(const StoredArray& array, const Box& box) {
  Extents origin{};
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) origin[axis] = box[axis].begin;
  return origin;
}

}  // namespace

void ArrayReader::reserve(std::size_t box_bytes, std::size_t chunk_bytes) {
  free_texts();
  decoded_.reset();
  box_memory_.reserve(box_bytes);
  decoder_.reserve(chunk_bytes);
}

Values ArrayReader::read(const StoredArray& array, const Box& box, std::optional<std::size_t> row_axis) {
  Stopwatch watch;
  free_texts();
  row_axis_ = row_axis;
  // The library caches the chunks that it made up, and from then on takes them for stored ones.
  if (std::exchange(holes_, {}).marks != nullptr) array_ = nullptr;
  if (&array != array_) open(array);
  cost_.read_seconds += watch.lap();
  if (array.access == Access::raw_chunks) return read_chunks(box);

  const std::int64_t bytes = bytes_of(array, box);
  std::byte* memory = box_memory_.reserve(bytes);
  if (array.access == Access::by_address) {
    read_by_address(box, memory);
  } else {
    if (array.may_have_holes) find_holes(box);
    read_through_library(box, memory);
    if (array.record.scalar.kind == Scalar::Kind::text_pointer) texts_ = bytes / array.record.scalar.bytes;
  }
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
    if (stored_bytes_of(chunk) == 0) mark_hole(chunk, box);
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

// 0 if it was never written, and also if the file is damaged, which reading it through the library then shows.
std::size_t ArrayReader::stored_bytes_of(const Box& chunk) const {
  if (!within_extent(*array_, chunk)) return 0;
  const Lock lock;
  hsize_t bytes = 0;
  return H5Dget_chunk_storage_size(dataset_.get(), origin_of(*array_, chunk).data(), &bytes) < 0 ? 0 : bytes;
}

void ArrayReader::open(const StoredArray& array) {
  if (array_ == nullptr || array_->file != array.file ||
      (array_->access == Access::by_address) != (array.access == Access::by_address)) {
    close();
  }
  array_ = nullptr;
  decoded_.reset();
  if (array.access == Access::by_address) {
    if (!plain_file_) plain_file_.reset(std::fopen(array.file.c_str(), "rbe"));
    if (!plain_file_) reject("cannot read the data file '{}': {}", array.file, last_system_error());
  } else {
    const Lock lock;
    if (!file_) file_ = Handle(H5Fopen(array.file.c_str(), H5F_ACC_RDONLY, lock_free_access().get()));
    if (!file_) file_ = open_file(array.file);  // which says why, but allocates
    dataset_ = open_dataset(file_, array.file, array.name);
    memory_type_ =
        array.access == Access::library ? ValueType::memory_type(dataset_, array) : Handle(H5Dget_type(dataset_.get()));
    const Handle space(H5Dget_space(dataset_.get()));
    if (H5Sget_simple_extent_ndims(space.get()) != std::ssize(array.shape) ||
        std::cmp_not_equal(H5Tget_size(memory_type_.get()), array.record.bytes)) {
      reject("{} has changed since the run began. Leave data files alone while they are in use", array.label());
    }
  }
  array_ = &array;
}

void ArrayReader::close() {
  array_ = nullptr;
  plain_file_.reset();
  dataset_ = Handle();
  file_ = Handle();
}

void ArrayReader::read_by_address(const Box& box, std::byte* destination) {
  for_each_common_run(*array_, whole(*array_), box, [&](std::int64_t source, std::int64_t target, std::int64_t bytes) {
    for (std::int64_t done = 0; done < bytes;) {
      const ssize_t got =
          pread(fileno(plain_file_.get()), destination + target + done, bytes - done, array_->address + source + done);
      if (got == 0) unreadable(box, "the file ends too early");
      if (got < 0 && errno != EINTR) unreadable(box, last_system_error());
      done += std::max<ssize_t>(got, 0);
    }
  });
}

void ArrayReader::read_through_library(const Box& in_memory, std::byte* destination) {
  std::memset(destination, 0, bytes_of(*array_, in_memory));  // what was never written may be left untouched
  const std::optional<Box> in_dataset = within_extent(*array_, in_memory);
  if (!in_dataset) return;
  const Box& box = *in_dataset;
  const std::size_t axes = array_->shape.size();
  const Extents origin{};
  const Extents start = origin_of(*array_, box);
  Extents count{};
  Extents room{};
  for (std::size_t axis = 0; axis < axes; ++axis) {
    count[axis] = box[axis].size();
    room[axis] = in_memory[axis].size();
  }
  const Lock lock;
  const Handle file_space(H5Dget_space(dataset_.get()));
  const Handle memory_space(H5Screate_simple(static_cast<int>(axes), room.data(), nullptr));
  if (axes > 0) {
    H5Sselect_hyperslab(file_space.get(), H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
    H5Sselect_hyperslab(memory_space.get(), H5S_SELECT_SET, origin.data(), nullptr, count.data(), nullptr);
  }
  errno = 0;
  if (H5Dread(dataset_.get(), memory_type_.get(), memory_space.get(), file_space.get(), H5P_DEFAULT, destination) < 0) {
    unreadable(box, last_error());
  }
  // HDF5 takes a source that it cannot open for one that is not written yet.
  if (errno == EMFILE || errno == ENFILE) {
    reject("{} has more sources than may be open at once. Raise the limit with ulimit -n", array_->label());
  }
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
  Stopwatch watch;
  const auto chunk_bytes = static_cast<std::size_t>(bytes_of(*array_, chunk));
  std::byte* memory = decoder_.reserve(chunk_bytes);
  std::size_t stored_bytes = 0;
  std::uint32_t skipped = 0;
  bool is_raw = false;
  {
    const Lock lock;
    stored_bytes = stored_bytes_of(chunk);
    is_raw = stored_bytes > 0 && stored_bytes <= ChunkDecoder::room_for(chunk_bytes) &&
             H5Dread_chunk(dataset_.get(), H5P_DEFAULT, origin_of(*array_, chunk).data(), &skipped, memory) >= 0;
  }
  // The library knows the fill value of a chunk that was never written, and what is wrong with any other.
  if (!is_raw) read_through_library(chunk, memory);
  if (stored_bytes == 0 && array_->may_have_holes) mark_hole(chunk, in_memory);
  cost_.read_seconds += watch.lap();
  if (is_raw) {
    if (const char* fault = decoder_.decode(array_->filters, skipped, stored_bytes, chunk_bytes)) {
      unreadable(within_extent(*array_, chunk).value_or(chunk), fault);
    }
    cost_.decode_seconds += watch.lap();
    ++cost_.chunks;
  }
  decoded_ = chunk;
}

void ArrayReader::free_texts() {
  if (texts_ == 0) return;
  const Lock lock;
  for (; texts_ > 0; --texts_) H5free_memory(reinterpret_cast<void**>(box_memory_.data())[texts_ - 1]);
}

void ArrayReader::unreadable(const Box& box, std::string_view cause) const {
  const std::string rows =
      row_axis_ ? fmt::format(", row {} to row {}", box[*row_axis_].begin, box[*row_axis_].end - 1) : "";
  reject("{}{}: cannot be read ({}). The file may be damaged; copy it again", array_->label(), rows, cause);
}

}  // namespace tutti::io::hdf5
