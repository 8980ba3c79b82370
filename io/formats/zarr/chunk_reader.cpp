#include "io/formats/zarr/chunk_reader.h"

#include <sys/stat.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <iterator>

#include "io/formats/codecs/checksums.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io::zarr {
namespace {

using Text = ZarrLayout::Text;

constexpr std::size_t kEntryBytes = 16;  // of a shard's index: an offset and a size

// A store has too many files to watch, so each is looked at when it is read. It takes both times: an archive may bring
// the one from the future, and chmod sets the other.
void require_unchanged(const StoredArray& array, const struct stat& file) {
  const auto is_later = [&](const timespec& time) {
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec) >
           array.zarr.described_at.time_since_epoch();
  };
  if (!is_later(file.st_mtim) || !is_later(file.st_ctim)) return;
  reject("{} was changed while it was being read. Leave data files alone while they are in use", array.label());
}

// A chunk that was left out is normal. A link that leads nowhere, or a chunk or an array that has gone, is not.
void require_left_out(const StoredArray& array, const std::string& path) {
  if (errno != ENOENT) throw Unreadable(last_system_error());
  struct stat entry {};
  if (lstat(path.c_str(), &entry) == 0) throw Unreadable("it is a link to a file that is missing");
  std::array<char, 4096> folder{};
  path.copy(folder.data(), folder.size() - 1);
  for (std::size_t end = path.size(); end >= array.zarr.folder.size();) {
    end = path.rfind('/', end - 1);
    folder.at(end) = '\0';
    if (stat(folder.data(), &entry) == 0) return require_unchanged(array, entry);
    if (errno != ENOENT) throw Unreadable(last_system_error());
  }
  throw Unreadable("the array's folder has gone");
}

template <class Size>
void gather(const std::byte* source, std::int64_t stride, std::int64_t count, Size size, std::byte* target) {
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(target + i * size, source + i * stride, size);
}

void restore_order(const StoredArray& array, const std::byte* stored, std::byte* result) {
  const std::size_t last = array.chunk.size() - 1;
  const std::int64_t size = array.record.bytes;
  Coordinates strides{};
  std::int64_t stride = size;
  for (std::size_t place = last + 1; place-- > 0; stride *= array.chunk[array.zarr.order[place]]) {
    strides[array.zarr.order[place]] = stride;
  }
  Coordinates index{};
  for (const std::byte* end = result + array.chunk_bytes(); result < end; result += array.chunk[last] * size) {
    if (size == 4) {
      gather(stored, strides[last], array.chunk[last], std::integral_constant<std::int64_t, 4>{}, result);
    } else {
      gather(stored, strides[last], array.chunk[last], size, result);
    }
    for (std::size_t axis = last; axis-- > 0;) {
      stored += strides[axis];
      if (++index[axis] < array.chunk[axis]) break;
      stored -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
}

// In place: no character grows.
void turn_into_utf8(const StoredArray& array, std::byte* chunk) {
  const Scalar letter{Scalar::Kind::signed_integer, array.record.scalar.swapped, 4};
  const std::int64_t bytes = array.record.scalar.bytes;
  for (std::int64_t start = 0; start < array.chunk_bytes(); start += array.record.bytes) {
    for (std::int64_t item = 0; item < element_count(array.inner_shape); ++item) {
      std::byte* text = chunk + start + array.record.offset + item * bytes;
      std::int64_t length = 0;
      for (std::int64_t i = 0; i < bytes; i += letter.bytes) {
        const auto code = static_cast<std::int32_t>(integer_at(letter, text + i));
        if (!utf8proc_codepoint_valid(code)) throw Unreadable("a text is not UTF-32");
        length += utf8proc_encode_char(code, reinterpret_cast<std::uint8_t*>(text + length));
      }
      std::fill(text + length, text + bytes, std::byte{});
    }
  }
}

void repeat(const void* record, const StoredArray& array, std::byte* chunk) {
  const std::int64_t bytes = array.chunk_bytes();
  std::memcpy(chunk, record, array.record.bytes);
  for (std::int64_t done = array.record.bytes; done < bytes; done *= 2) {
    std::memcpy(chunk + done, chunk, std::min(done, bytes - done));
  }
}

}  // namespace

ChunkReader::ChunkReader() {
  constexpr std::size_t kUsualPath = 512;
  path_.reserve(kUsualPath);
  open_path_.reserve(kUsualPath);
}

void ChunkReader::close() {
  open_path_.clear();
  file_ = {};
}

std::optional<std::size_t> ChunkReader::fetch(const StoredArray& array, const Box& chunk, ChunkDecoder& decoder) try {
  open_file_of(array, chunk);
  if (!file_) return std::nullopt;
  const std::optional<Range> place = array.zarr.shard.empty() ? Range{0, file_bytes_} : find_in_shard(array, chunk);
  if (!place) return std::nullopt;
  const auto bytes = static_cast<std::size_t>(place->size());
  const std::size_t most =
      ChunkDecoder::room_for(array.zarr.text == Text::counted ? kLargestChunkBytes : 2 * array.chunk_bytes());
  if (bytes == 0 || bytes > most) throw Unreadable(bytes == 0 ? "it is empty" : "a chunk has the wrong size");
  file_.read(place->begin, {decoder.make_room(bytes), bytes});
  require_unchanged(array, file_.status());
  return bytes;
} catch (const Unreadable& error) {
  throw naming_file(array, error);
}

void ChunkReader::open_file_of(const StoredArray& array, const Box& chunk) {
  const ZarrLayout& layout = array.zarr;
  const Shape& grid = layout.shard.empty() ? array.chunk : layout.shard;
  path_.assign(layout.folder).append(layout.key_prefix);
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    if (axis > 0) path_ += layout.separator;
    fmt::format_to(std::back_inserter(path_), "{}", chunk[axis].begin / grid[axis]);
  }
  if (path_ == open_path_) return;
  close();
  file_ = PlainFile(path_.c_str());
  if (!file_) return require_left_out(array, path_);
  const struct stat status = file_.status();
  require_unchanged(array, status);
  file_bytes_ = status.st_size;
  if (layout.shard.empty()) return;
  read_index(array);
  open_path_ = path_;
}

void ChunkReader::read_index(const StoredArray& array) {
  const ZarrLayout& layout = array.zarr;
  const std::size_t bytes =
      element_count(layout.shard) / element_count(array.chunk) * kEntryBytes + (layout.index_has_checksum ? 4 : 0);
  if (std::cmp_greater(bytes, file_bytes_)) throw Unreadable("the shard is too short for its index");
  const std::span index(index_.reserve(bytes), bytes);
  file_.read(layout.index_is_first ? 0 : file_bytes_ - std::ssize(index), index);
  if (layout.index_has_checksum && !without_checksum(Filter::Codec::crc32c, index)) {
    throw Unreadable("the checksum of the shard's index is wrong");
  }
}

std::optional<Range> ChunkReader::find_in_shard(const StoredArray& array, const Box& chunk) const {
  const ZarrLayout& layout = array.zarr;
  std::int64_t number = 0;
  for (std::size_t axis = 0; axis < array.chunk.size(); ++axis) {
    number = (number * layout.shard[axis] + chunk[axis].begin % layout.shard[axis]) / array.chunk[axis];
  }
  const Scalar word{Scalar::Kind::signed_integer, layout.index_is_swapped, 8};
  const std::int64_t offset = integer_at(word, index_.data() + number * kEntryBytes);
  const std::int64_t bytes = integer_at(word, index_.data() + number * kEntryBytes + word.bytes);
  if (offset == -1 && bytes == -1) return std::nullopt;
  if (offset < 0 || bytes < 0 || bytes > file_bytes_ - offset) throw Unreadable("the shard's index points outside it");
  return Range{offset, offset + bytes};
}

void ChunkReader::decode(const StoredArray& array, std::optional<std::size_t> stored_bytes, ChunkDecoder& decoder) try {
  const ZarrLayout& layout = array.zarr;
  const auto bytes = static_cast<std::size_t>(array.chunk_bytes());
  if (!stored_bytes) {
    const char* text = layout.fill.c_str();
    repeat(layout.text == Text::counted ? static_cast<const void*>(&text) : text, array, decoder.make_room(bytes));
  } else if (layout.text == Text::counted) {
    point_at_texts(array, decoder.decode_any_size(array.filters, *stored_bytes), decoder);
  } else {
    decoder.decode(array.filters, 0, *stored_bytes, bytes);
  }
  if (stored_bytes && !layout.order.empty()) {
    decoder.transform(bytes, [&](const std::byte* stored, std::byte* result) { restore_order(array, stored, result); });
  }
  if (layout.text == Text::utf32) turn_into_utf8(array, decoder.data());
} catch (const Unreadable& error) {
  throw naming_file(array, error);
}

// The chunk has the count of its texts, and then the length and the letters of each.
void ChunkReader::point_at_texts(const StoredArray& array, std::size_t bytes, ChunkDecoder& decoder) {
  ByteCursor cursor({decoder.data(), bytes});
  const std::size_t count = cursor.little(4);
  if (std::cmp_not_equal(count, element_count(array.chunk))) throw Unreadable("a chunk has the wrong size");
  char* letters = texts_.emplace_back(bytes, '\0').data();
  decoder.transform(array.chunk_bytes(), [&](const std::byte* /*stored*/, std::byte* pointers) {
    for (std::size_t i = 0; i < count; ++i) {
      const Bytes text = cursor.take(cursor.little(4));
      std::memcpy(pointers + i * sizeof letters, static_cast<const void*>(&letters), sizeof letters);
      std::memcpy(letters, text.data(), text.size());
      letters += text.size() + 1;
    }
  });
}

Unreadable ChunkReader::naming_file(const StoredArray& array, const Unreadable& error) const {
  const std::size_t start = std::min(path_.find_first_not_of('/', array.file.size()), path_.size());
  return Unreadable{fmt::format("in '{}', {}", path_.substr(start), error.what())};
}

}  // namespace tutti::io::zarr
