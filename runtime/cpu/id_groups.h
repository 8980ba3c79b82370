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
  // A table's rows are dealt out to ranks, and each rank's to its threads.
  struct Owner {
    int rank, ranks, thread, threads;
  };

  // For all of a rank's threads.
  static std::size_t workspace_bytes(std::int64_t ids, int threads = 1);

  // Leaves out negative ids, and those whose rows have another owner.
  IdGroups(std::span<const std::int32_t> ids, std::int64_t rows, std::byte* workspace, Owner owner = {0, 1, 0, 1});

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
