#include "io/loader/piece_cache.h"

#include <cstring>
#include <span>

#include "io/samples/sample_view.h"

namespace tutti::io {
namespace {

static_assert(sizeof(Piece) + 128 <= PieceCache::kOverhead);

// Copies records from any strides to lie side by side.
void pack_records(const Walk& walk, const std::byte* source, std::int64_t record_bytes, std::byte* place) {
  StoredSample{nullptr, 0, source, &walk}.for_each_run(
      [&](const std::byte* first, std::int64_t stride, std::int64_t count) {
        const std::int64_t bytes = stride == record_bytes ? count * record_bytes : record_bytes;
        for (std::int64_t done = 0; done < count * record_bytes; done += bytes, first += stride, place += bytes) {
          std::memcpy(place, first, bytes);
        }
      });
}

}  // namespace

void Piece::load(ArrayReader& reader, const StoredArray& array, const Box& box, std::optional<std::size_t> row_axis) {
  const Values read = reader.read(array, box, row_axis);
  const std::int64_t bytes = bytes_of(array, box);
  Walk walk;
  for (std::size_t axis = array.shape.size(); axis-- > 0;) walk.nest(box[axis].size(), read.strides[axis]);
  const std::byte* first = read.first - array.record.offset;
  pack_records(walk, first, array.record.bytes, memory_.reserve(room_));
  records_ = {memory_.data(), strides_of(array, box), nullptr};
  marks_.clear();
  if (read.holes != nullptr) {
    marks_.resize(bytes);
    pack_records(walk, read.holes->marks + (first - read.holes->values), array.record.bytes, marks_.data());
    holes_ = {memory_.data(), marks_.data()};
    records_.holes = &holes_;
  }
  if (array.is_ragged() || array.record.scalar.kind == Scalar::Kind::text_pointer) {
    keep_pointed(array, array.is_ragged() ? bytes / array.record.bytes : bytes / array.record.scalar.bytes);
  }
}

void Piece::keep_pointed(const StoredArray& array, std::int64_t records) {
  const std::size_t stride = array.is_ragged() ? array.record.bytes : array.record.scalar.bytes;
  const std::size_t offset = array.is_ragged() ? offsetof(RaggedRow, items) : 0;
  const auto content = [&](std::int64_t record) {
    RaggedRow row{};
    std::memcpy(reinterpret_cast<std::byte*>(&row) + offsetof(RaggedRow, items) - offset,
                memory_.data() + record * stride, offset + sizeof row.items);
    if (row.items == nullptr) return std::span<const std::byte>();
    return std::span(row.items, array.is_ragged() ? row.length * array.item_bytes
                                                  : std::strlen(reinterpret_cast<const char*>(row.items)) + 1);
  };
  std::size_t bytes = 0;
  for (std::int64_t record = 0; record < records; ++record) bytes += content(record).size();
  pointed_ = std::vector<std::byte>(bytes);
  std::byte* place = pointed_.data();
  for (std::int64_t record = 0; record < records; ++record) {
    const std::span<const std::byte> own = content(record);
    if (own.empty()) continue;
    std::memcpy(memory_.data() + record * stride + offset, static_cast<const void*>(&place), sizeof place);
    place = std::ranges::copy(own, place).out;
  }
}

std::shared_ptr<const Piece> PieceCache::get(Key key, ArrayReader& reader, const StoredArray& array, const Box& box,
                                             std::optional<std::size_t> row_axis, bool waits) {
  std::shared_ptr<Piece> piece = find_or_add(key, bytes_of(array, box));
  const auto loading = waits ? std::unique_lock(piece->loading_) : std::unique_lock(piece->loading_, std::try_to_lock);
  if (!loading) return nullptr;
  if (piece->is_loaded_) return piece;
  piece->load(reader, array, box, row_axis);
  piece->is_loaded_ = true;
  const std::size_t bytes = kOverhead + piece->room_ + piece->marks_.capacity() + piece->pointed_.capacity();
  const std::scoped_lock lock(mutex_);
  bytes_ += bytes - std::exchange(piece->counted_, bytes);
  return piece;
}

// A new piece takes over the memory of one that it pushes out, which spares it the page faults.
std::shared_ptr<Piece> PieceCache::find_or_add(Key key, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = index_.find(key); found != index_.end()) {
    entries_.splice(entries_.end(), entries_, found->second);
    return found->second->second;
  }
  std::shared_ptr<Piece> piece;
  for (auto oldest = entries_.begin(); oldest != entries_.end() && bytes_ + bytes + kOverhead > capacity_;) {
    if (oldest->second.use_count() > 1) {
      ++oldest;
      continue;
    }
    bytes_ -= oldest->second->counted_;
    if (const std::size_t room = oldest->second->room_; room >= bytes && room <= bytes + bytes / 8)
      piece = oldest->second;
    index_.erase(oldest->first);
    oldest = entries_.erase(oldest);
  }
  if (!piece) piece = std::make_shared<Piece>();
  piece->is_loaded_ = false;
  piece->room_ = std::max(piece->room_, bytes);
  bytes_ += piece->counted_ = kOverhead + piece->room_;
  index_.emplace(key, entries_.emplace(entries_.end(), key, piece));
  return piece;
}

}  // namespace tutti::io
