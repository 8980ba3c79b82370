#pragma once

#include <cstdint>
#include <vector>

#include "runtime/base/range.h"

namespace tutti::io {

// Ascending numbers, kept as runs.
class RowList {
 public:
  RowList() = default;
  explicit RowList(Range rows) { add(rows); }

  // They must not begin before the last run does.
  void add(Range rows);

  [[nodiscard]] const std::vector<Range>& runs() const { return runs_; }
  [[nodiscard]] std::int64_t size() const { return starts_.back(); }
  [[nodiscard]] std::int64_t operator[](std::int64_t index) const {
    return runs_.size() == 1 ? runs_.front().begin + index : search(index);
  }
  [[nodiscard]] std::int64_t count_before(std::int64_t row) const;

  // Those with these indices.
  [[nodiscard]] RowList slice(Range indices) const;

 private:
  [[nodiscard]] std::int64_t search(std::int64_t index) const;

  std::vector<Range> runs_;
  std::vector<std::int64_t> starts_{0};
};

// Takes rows to the trajectories or files that they belong to, which lie end to end.
class RowOwners {
 public:
  void add(std::int64_t owners, std::int64_t rows_each);

  [[nodiscard]] std::int64_t rows() const { return end_.row; }
  [[nodiscard]] std::int64_t owners() const { return end_.owner; }
  [[nodiscard]] std::int64_t longest() const { return longest_; }
  [[nodiscard]] std::int64_t owner_of(std::int64_t row) const;
  // Also of the owner after the last.
  [[nodiscard]] std::int64_t first_row(std::int64_t owner) const;
  [[nodiscard]] Range rows_of(std::int64_t owner) const { return {first_row(owner), first_row(owner + 1)}; }

  bool operator==(const RowOwners&) const = default;

 private:
  struct Run {
    std::int64_t row = 0;
    std::int64_t owner = 0;
    std::int64_t rows_each = 0;

    bool operator==(const Run&) const = default;
  };

  std::vector<Run> runs_;
  Run end_;
  std::int64_t longest_ = 0;
};

}  // namespace tutti::io
