#include "io/samples/part_codec.h"

#include <cstring>
#include <type_traits>

namespace tutti::io {
namespace {

// Walks a value once for both directions: `copy(address, bytes)` either writes or reads.
template <class Copy, class T>
void transfer(Copy& copy, T& value) {
  if constexpr (std::is_same_v<T, Part>) {
    // A binding of all members, so that a new one cannot be forgotten.
    auto& [file, name, member, identity, shape, extent, inner_shape, chunk, access, is_virtual, may_have_holes,
           ends_in_letters, address, filters, record, packing, enum_values, enum_names, dimensions] = value.array;
    auto& [scale, offset, lowest, highest, missing_marks, missing_texts] = packing;
    [&](auto&... members) { (transfer(copy, members), ...); }(
        file, name, member, identity, shape, extent, inner_shape, chunk, access, is_virtual, may_have_holes,
        ends_in_letters, address, filters, record, scale, offset, lowest, highest, missing_marks, missing_texts,
        enum_values, enum_names, dimensions, value.axis, value.rows);
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    copy(&value, sizeof value);
  } else {
    std::size_t size = value.size();
    transfer(copy, size);
    value.resize(size);
    for (auto& item : value) transfer(copy, item);
  }
}

}  // namespace

std::string encode_parts(PartLists lists) {
  std::string bytes;
  auto write = [&](const void* value, std::size_t size) { bytes.append(static_cast<const char*>(value), size); };
  transfer(write, lists);
  return bytes;
}

PartLists decode_parts(std::string_view bytes) {
  PartLists lists;
  auto read = [&](void* value, std::size_t size) { bytes.remove_prefix(bytes.copy(static_cast<char*>(value), size)); };
  transfer(read, lists);
  return lists;
}

}  // namespace tutti::io
