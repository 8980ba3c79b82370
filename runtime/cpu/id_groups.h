#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/base/range.h"

namespace tutti::cpu {

// The places in a list of ids, grouped by id: ids rise from group to group, and places within a group. The cost follows
// the list, not the table.
class IdGroups {
 public:
  static std::size_t workspace_bytes(std::int64_t ids);

  // Leaves out negative ids, and those whose rows fall to another of `parts` parts of the table.
  IdGroups(std::span<const std::int32_t> ids, std::int64_t rows, std::byte* workspace, int part = 0, int parts = 1);

  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::int64_t id(std::int64_t group) const { return entries_[starts_[group]].id; }
  [[nodiscard]] Range entries(std::int64_t group) const { return {starts_[group], starts_[group + 1]}; }
  [[nodiscard]] std::uint32_t place(std::int64_t entry) const { return entries_[entry].place; }

 private:
  struct Entry {
    std::uint32_t id, place;
  };

  Entry* entries_;
  std::uint32_t* starts_ = nullptr;
  std::int64_t size_ = 0;
};

}  // namespace tutti::cpu
