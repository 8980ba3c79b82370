#include "io/samples/subset.h"

#include <bit>
#include <cmath>
#include <map>

#include "runtime/base/error.h"
#include "runtime/math/random.h"

namespace tutti::io {
namespace {

__extension__ using Wide = __int128;

// With `total` items cut into `stretches`, stretch i starts at i * total / stretches.
std::int64_t stretch_start(std::int64_t stretch, std::int64_t total, std::int64_t stretches) {
  return static_cast<std::int64_t>(Wide{stretch} * total / stretches);
}

std::int64_t stretch_of(std::int64_t item, std::int64_t total, std::int64_t stretches) {
  return static_cast<std::int64_t>((Wide{item + 1} * stretches - 1) / total);
}

// Calls visit(rows, key) for runs of samples of one group or trajectory.
template <class Visit>
void for_each_grouped_run(const SampleList& list, Visit visit) {
  for (std::int64_t row = 0, end = 0; row < list.size(); row = end) {
    if (list.groups.empty() && list.trajectories) {
      const std::int64_t trajectory = list.trajectories->owner_of(list.kept[row]);
      end = list.kept.count_before(list.trajectories->first_row(trajectory + 1));
      visit(Range{row, end}, static_cast<std::uint64_t>(trajectory));
    } else {
      for (end = row + 1; end < list.size() && list.groups[end] == list.groups[row];) ++end;
      visit(Range{row, end}, std::bit_cast<std::uint64_t>(list.groups[row] + 0.0));
    }
  }
}

// Takes groups in a random order, each if that brings the count nearer. Nothing if there is only one.
std::optional<RowList> side_of_groups(const SampleList& list, std::int64_t wanted, std::uint64_t seed,
                                      bool is_held_out) {
  struct Group {
    std::int64_t samples = 0;
    bool is_held_out = false;
  };
  const auto rank_of = [&](std::uint64_t key) {
    return math::stream_key(seed, math::Stream::holdout, math::mix64(key));
  };
  std::map<std::uint64_t, Group> groups;
  for_each_grouped_run(list, [&](Range rows, std::uint64_t key) { groups[rank_of(key)].samples += rows.size(); });
  if (groups.size() < 2) return std::nullopt;
  std::int64_t held = 0;
  for (auto& [rank, group] : groups) {
    group.is_held_out = group.samples < 2 * (wanted - held) && held + group.samples < list.size();
    held += group.is_held_out ? group.samples : 0;
  }
  const auto size_of_group = [](const auto& entry) { return entry.second.samples; };
  if (held == 0) std::ranges::min_element(groups, {}, size_of_group)->second.is_held_out = true;
  RowList side;
  for_each_grouped_run(list, [&](Range rows, std::uint64_t key) {
    if (groups[rank_of(key)].is_held_out == is_held_out) side.add(rows);
  });
  return side;
}

// The windows that reach into the end belong to neither side.
RowList side_of_series(const Source& source, std::int64_t wanted, bool is_held_out) {
  const SampleList& list = source.samples();
  const std::int64_t border = list.size() - wanted;
  const std::int64_t trained = list.kept.count_before(list.kept[border] - list.span().size() + 1);
  if (trained == 0) {
    reject("{} is too short for data.validation.fraction: all {} of its windows overlap those that are held out",
           source.label(), list.size());
  }
  return RowList(is_held_out ? Range{border, list.size()} : Range{0, trained});
}

}  // namespace

Subset side_of_fraction(const Source& source, double fraction, std::uint64_t seed, bool is_held_out) {
  const SampleList& list = source.samples();
  const std::int64_t rows = list.size();
  if (rows < 2) reject("{} has one sample, which leaves none for data.validation.fraction", source.label());
  const std::int64_t wanted = std::clamp<std::int64_t>(std::llround(fraction * static_cast<double>(rows)), 1, rows - 1);
  Subset subset{rows, wanted, is_held_out, seed};
  std::optional<RowList> side;
  if (list.rules.by || list.trajectories) side = side_of_groups(list, wanted, seed, is_held_out);
  if (list.rules.by && !side) {
    reject("all samples of {} have the same '{}', so {} leaves none for one side", source.label(), list.rules.by->name,
           list.rules.by->key);
  }
  if (!side && (list.trajectories || list.span().size() > 1)) side = side_of_series(source, wanted, is_held_out);
  if (side) subset.listed = std::make_shared<const RowList>(std::move(*side));
  return subset;
}

Subset Subset::within(Range samples) const {
  RowList own;
  if (listed || held_out == 0) {
    own = listed ? listed->slice(samples) : RowList(samples);
  } else {
    for (std::int64_t sample = samples.begin; sample < samples.end; ++sample)
      own.add({row_of(sample), row_of(sample) + 1});
  }
  Subset part = *this;
  part.listed = std::make_shared<const RowList>(std::move(own));
  return part;
}

std::int64_t Subset::held_out_row(std::int64_t stretch) const {
  const std::int64_t start = stretch_start(stretch, rows, held_out);
  const auto length = static_cast<std::uint64_t>(stretch_start(stretch + 1, rows, held_out) - start);
  return start + static_cast<std::int64_t>(math::stream_key(seed, math::Stream::holdout, stretch) % length);
}

std::int64_t Subset::row_of(std::int64_t sample) const {
  if (listed) return (*listed)[sample];
  if (held_out == 0) return sample;
  if (is_held_out) return held_out_row(sample);
  const std::int64_t stretch = stretch_of(sample, samples(), held_out);
  return sample + stretch + (sample + stretch >= held_out_row(stretch) ? 1 : 0);
}

std::int64_t Subset::samples_before(std::int64_t row) const {
  if (listed) return listed->count_before(row);
  if (held_out == 0) return row;
  if (row == rows) return samples();
  const std::int64_t stretch = stretch_of(row, rows, held_out);
  const std::int64_t held = stretch + (held_out_row(stretch) < row ? 1 : 0);
  return is_held_out ? held : row - held;
}

}  // namespace tutti::io
