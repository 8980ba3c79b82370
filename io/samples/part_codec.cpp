#include "io/samples/part_codec.h"

#include <cstring>
#include <type_traits>

namespace tutti::io {
namespace {

// Walks a value once for both directions: `copy(address, bytes)` either writes or reads.
template <class Copy, class T>
void transfer(Copy& copy, T& value) {
  if constexpr (std::is_same_v<T, Part>) {
    value.array.for_each_member([&](auto& member) { transfer(copy, member); });
    transfer(copy, value.axis);
    transfer(copy, value.rows);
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
