#include "io/samples/row_list.h"

#include <algorithm>

namespace tutti::io {

void RowList::add(Range rows) {
  if (!runs_.empty()) rows.begin = std::max(rows.begin, runs_.back().end);
  if (rows.size() <= 0) return;
  if (runs_.empty() || runs_.back().end < rows.begin) {
    runs_.push_back(rows);
    starts_.push_back(size());
  }
  runs_.back().end = rows.end;
  starts_.back() += rows.size();
}

std::int64_t RowList::search(std::int64_t index) const {
  const auto run = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
  return runs_[run].begin + index - starts_[run];
}

std::int64_t RowList::count_before(std::int64_t row) const {
  const auto run = std::ranges::upper_bound(runs_, row, {}, &Range::end);
  return run == runs_.end() ? size() : starts_[run - runs_.begin()] + std::max<std::int64_t>(0, row - run->begin);
}

RowList RowList::slice(Range indices) const {
  RowList part;
  for (std::size_t run = 0; run < runs_.size(); ++run) {
    const std::int64_t shift = runs_[run].begin - starts_[run];
    part.add({std::max(starts_[run], indices.begin) + shift, std::min(starts_[run + 1], indices.end) + shift});
  }
  return part;
}

void RowOwners::add(std::int64_t owners, std::int64_t rows_each) {
  if (owners == 0) return;
  if (runs_.empty() || runs_.back().rows_each != rows_each) runs_.push_back({end_.row, end_.owner, rows_each});
  end_.row += owners * rows_each;
  end_.owner += owners;
  longest_ = std::max(longest_, rows_each);
}

std::int64_t RowOwners::owner_of(std::int64_t row) const {
  const Run& run = *std::prev(std::ranges::upper_bound(runs_, row, {}, &Run::row));
  return run.owner + (row - run.row) / run.rows_each;
}

std::int64_t RowOwners::first_row(std::int64_t owner) const {
  if (owner >= end_.owner) return end_.row;
  const Run& run = *std::prev(std::ranges::upper_bound(runs_, owner, {}, &Run::owner));
  return run.row + (owner - run.owner) * run.rows_each;
}

}  // namespace tutti::io
