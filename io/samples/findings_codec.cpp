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
  } else if constexpr (std::is_same_v<T, FileSet>) {
    auto& [files, fields, columns] = value;
    each(files, fields, columns);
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

template <class T>
std::string to_bytes(T value) {
  std::string bytes;
  auto write = [&](const void* part, std::size_t size) { bytes.append(static_cast<const char*>(part), size); };
  transfer(write, value);
  return bytes;
}

template <class T>
T from_bytes(std::string_view bytes) {
  T value;
  auto read = [&](void* part, std::size_t size) { bytes.remove_prefix(bytes.copy(static_cast<char*>(part), size)); };
  transfer(read, value);
  return value;
}

}  // namespace

std::string encode_files(std::vector<FileSet> sets) { return to_bytes(std::move(sets)); }
std::vector<FileSet> decode_files(std::string_view bytes) { return from_bytes<std::vector<FileSet>>(bytes); }

std::string encode_findings(Findings findings) { return to_bytes(std::move(findings)); }
Findings decode_findings(std::string_view bytes) { return from_bytes<Findings>(bytes); }

}  // namespace tutti::io
