#include "io/samples/draws.h"

#include <cmath>
#include <map>

#include "runtime/base/error.h"
#include "runtime/math/random.h"

namespace tutti::io {

Draws::Draws(std::shared_ptr<const Source> source, Subset subset, bool is_training, std::uint64_t seed,
             double tile_overlap)
    : source_(std::move(source)), subset_(std::move(subset)), seed_(seed), tile_overlap_(tile_overlap) {
  const SampleRules& rules = source_->samples().rules;
  if (is_training && rules.weights) add_up_weights(*rules.weights);
  if (!rules.patches) return;
  patch_size_ = last_extents(rules.patches->size, rules.patches->size.size());
  if (is_training) per_sample_ = rules.patches->per_sample;
  if (!is_training) first_tiles_.push_back(0);
  for (std::int64_t sample = 0; !is_training && sample < subset_.samples(); ++sample) {
    first_tiles_.push_back(first_tiles_.back() + Tiles(extent_of(sample), patch_size_, tile_overlap).count());
  }
  if (subset_.samples() > kMaxElements / per_sample_) reject("{} gives over 2^46 patches", source_->label());
}

void Draws::add_up_weights(const ColumnSpec& column) {
  const SampleList& list = source_->samples();
  for (std::int64_t sample = 0; sample < subset_.samples(); ++sample) {
    cumulative_.push_back(list.weights[subset_.row_of(sample)]);
  }
  if (list.rules.balances) {
    // The samples without a label are one more class.
    const auto class_of = [](double label) { return std::isnan(label) ? HUGE_VAL : label; };
    std::map<double, double> counts;
    for (const double label : cumulative_) ++counts[class_of(label)];
    for (double& weight : cumulative_) weight = 1 / counts[class_of(weight)];
  }
  const double largest = std::ranges::max(cumulative_);
  if (largest == 0) {
    reject("{}: '{}' is 0 for every training sample of {}, so none can be drawn", column.key, column.name,
           source_->label());
  }
  double total = 0;
  for (double& weight : cumulative_) weight = total += weight / largest;
  for (double& sum : cumulative_) sum = sum / total * static_cast<double>(cumulative_.size());
}

// Apart from the shuffle's own keys, which count from 0.
std::uint64_t Draws::key_for(Choice choice, std::int64_t epoch) const {
  return math::random64(~math::stream_key(seed_, math::Stream::shuffle, epoch), static_cast<std::uint64_t>(choice));
}

// A few draws at a time fall at random within their part of the weights' sum, and are then sorted. That is as good as
// sorting all of an epoch's independent draws, but needs no table of them.
std::int64_t Draws::search(std::int64_t draw, std::int64_t epoch) const {
  constexpr std::int64_t kTogether = 16;
  if (!first_tiles_.empty()) return std::ranges::upper_bound(first_tiles_, draw) - first_tiles_.begin() - 1;
  const std::int64_t own = draw / per_sample_ % kTogether;
  const std::int64_t first = draw / per_sample_ - own;
  const std::int64_t count = std::min(kTogether, std::ssize(cumulative_) - first);
  const std::uint64_t key = key_for(Choice::sample, epoch);
  std::array<double, kTogether> points{};
  for (std::int64_t i = 0; i < count; ++i) points[i] = math::uniform(key, first + i);
  std::nth_element(points.begin(), points.begin() + own, points.begin() + count);
  const double point = static_cast<double>(first) + points[own] * static_cast<double>(count);
  return std::ranges::upper_bound(cumulative_, std::min(point, std::nextafter(cumulative_.back(), 0))) -
         cumulative_.begin();
}

std::int64_t Draws::first_draw(std::int64_t sample) const {
  if (!first_tiles_.empty()) return first_tiles_[sample];
  return per_sample_ * (cumulative_.empty() || sample == 0 ? sample : std::llround(cumulative_[sample - 1]));
}

std::vector<std::int64_t> Draws::blocks(std::vector<std::int64_t> rows) const {
  for (std::int64_t& row : rows) row = subset_.samples_before(row);
  std::int64_t longest = 1;
  for (std::size_t block = 1; block < rows.size(); ++block) longest = std::max(longest, rows[block] - rows[block - 1]);
  std::vector<std::int64_t> starts;
  for (const std::int64_t sample : rows) {
    const std::int64_t draw = first_draw(sample);
    while (!cumulative_.empty() && !starts.empty() && draw - starts.back() > 2 * longest * per_sample_) {
      starts.push_back(starts.back() + longest * per_sample_);
    }
    starts.push_back(draw);
  }
  // An empty block would take a turn in the shuffle. Orders that are in use have those of single held-out rows.
  if (subset_.listed || !cumulative_.empty()) starts.erase(std::ranges::unique(starts).begin(), starts.end());
  return starts;
}

PatchPoint Draws::extent_of(std::int64_t sample) const { return source_->samples().extent_of(subset_.row_of(sample)); }

// Every so many draws have one, so that the share holds within each sample and each batch's window.
std::optional<std::int64_t> Draws::foreground_place(std::int64_t draw, std::int64_t sample, std::int64_t epoch) const {
  const std::uint64_t key = key_for(Choice::foreground, epoch);
  const double phase = math::uniform(key, 0);
  const auto due = [&](std::int64_t draws) {
    return std::floor(static_cast<double>(draws) * foreground_share_ + phase);
  };
  if (due(draw + 1) == due(draw)) return std::nullopt;
  const auto first = foreground_.places.begin() + sample * foreground_.room;
  const auto count =
      std::partition_point(first, first + foreground_.room, [](double each) { return each > 0; }) - first;
  if (count == 0) return std::nullopt;
  return static_cast<std::int64_t>(first[static_cast<std::int64_t>(math::random64(key, draw + 1) % count)]) - 1;
}

Patch Draws::patch_of(std::int64_t draw, std::int64_t epoch) const {
  const std::int64_t sample = sample_of(draw, epoch);
  const PatchPoint extent = extent_of(sample);
  if (!first_tiles_.empty()) return Tiles(extent, patch_size_, tile_overlap_)[draw - first_tiles_[sample]];
  const std::uint64_t key = math::random64(key_for(Choice::corner, epoch), draw);
  std::optional<std::int64_t> held = foreground_place(draw, sample, epoch);
  PatchPoint corner{};
  for (std::size_t axis = kMostPatchAxes; axis-- > 0;) {
    Range choices{0, extent[axis] - patch_size_[axis] + 1};
    if (held) {
      const std::int64_t place = *held % extent[axis];
      choices = {std::max<std::int64_t>(place - patch_size_[axis] + 1, 0), std::min(place + 1, choices.end)};
      *held /= extent[axis];
    }
    corner[axis] = choices.begin + static_cast<std::int64_t>(math::random64(key, axis) % choices.size());
  }
  return Patch::at(corner, patch_size_);
}

}  // namespace tutti::io
