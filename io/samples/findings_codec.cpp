#include "io/samples/findings_codec.h"

#include <cstring>
#include <type_traits>

namespace tutti::io {
namespace {

// Walks a value once for both directions: `copy(address, bytes)` either writes or reads.
template <class Copy, class T>
void transfer(Copy& copy, T& value) {
  // Structs are bound whole, so that a new member cannot be forgotten.
  const auto each = [&](auto&... members) { (transfer(copy, members), ...); };
  if constexpr (std::is_same_v<T, Findings>) {
    auto& [parts, units, columns] = value;
    auto& [clocks, conditions, groups, weights] = columns;
    each(parts, units, clocks, conditions, groups, weights);
  } else if constexpr (std::is_same_v<T, Part>) {
    auto& [array, axis, rows, step_axis] = value;
    array.for_each_member(each);
    each(axis, rows, step_axis);
  } else if constexpr (std::is_same_v<T, ColumnPiece>) {
    auto& [facts, label, values] = value;
    each(facts, label, values);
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

std::string encode_findings(Findings findings) {
  std::string bytes;
  auto write = [&](const void* value, std::size_t size) { bytes.append(static_cast<const char*>(value), size); };
  transfer(write, findings);
  return bytes;
}

Findings decode_findings(std::string_view bytes) {
  Findings findings;
  auto read = [&](void* value, std::size_t size) { bytes.remove_prefix(bytes.copy(static_cast<char*>(value), size)); };
  transfer(read, findings);
  return findings;
}

}  // namespace tutti::io
