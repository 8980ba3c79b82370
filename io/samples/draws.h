#pragma once

#include <vector>

#include "io/samples/subset.h"

namespace tutti::io {

// Some of each sample's places that hold foreground, as indices into its patched axes.
struct ForegroundPlaces {
  std::int64_t room = 0;       // for each sample
  std::vector<double> places;  // each plus 1, and then zeros
};

// What an epoch delivers, before it is shuffled: each sample once, or by weight, or as patches or tiles. Draws ascend
// with their samples, so neighbours share chunks, and any of them can be looked up at once.
class Draws {
 public:
  // Rejects weights that are all 0.
  Draws(std::shared_ptr<const Source> source, Subset subset, bool is_training, std::uint64_t seed, double tile_overlap);

  [[nodiscard]] const Subset& subset() const { return subset_; }
  [[nodiscard]] std::int64_t count() const { return first_draw(subset_.samples()); }
  [[nodiscard]] bool are_tiles() const { return !first_tiles_.empty(); }

  [[nodiscard]] std::int64_t sample_of(std::int64_t draw, std::int64_t epoch) const {
    if (!cumulative_.empty() || !first_tiles_.empty()) return search(draw, epoch);
    return per_sample_ == 1 ? draw : draw / per_sample_;
  }
  // Under weights, give or take a few.
  [[nodiscard]] std::int64_t first_draw(std::int64_t sample) const;

  // From blocks of rows to blocks of draws. One with far more than its share of the draws is cut up.
  [[nodiscard]] std::vector<std::int64_t> blocks(std::vector<std::int64_t> rows) const;

  // Only if the list has patches.
  [[nodiscard]] Patch patch_of(std::int64_t draw, std::int64_t epoch) const;
  void set_foreground(ForegroundPlaces places, double share) {
    foreground_ = std::move(places);
    foreground_share_ = share;
  }

 private:
  enum class Choice : std::uint8_t { sample, corner, foreground };

  [[nodiscard]] std::uint64_t key_for(Choice choice, std::int64_t epoch) const;
  [[nodiscard]] std::int64_t search(std::int64_t draw, std::int64_t epoch) const;
  [[nodiscard]] PatchPoint extent_of(std::int64_t sample) const;
  [[nodiscard]] std::optional<std::int64_t> foreground_place(std::int64_t draw, std::int64_t sample,
                                                             std::int64_t epoch) const;
  void add_up_weights(const ColumnSpec& column);

  std::shared_ptr<const Source> source_;
  Subset subset_;
  std::uint64_t seed_;
  double tile_overlap_;
  std::int64_t per_sample_ = 1;
  PatchPoint patch_size_{};
  std::vector<double> cumulative_;         // the weights up to and with each sample, scaled to end at their number
  std::vector<std::int64_t> first_tiles_;  // of each sample, and then the end
  ForegroundPlaces foreground_;
  double foreground_share_ = 0;
};

}  // namespace tutti::io
