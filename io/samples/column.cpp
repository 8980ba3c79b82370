#include "io/samples/column.h"

#include <cmath>

#include "runtime/base/error.h"

namespace tutti::io {

Column::Column(const std::vector<ColumnPiece>& pieces, const std::optional<RowOwners>& trajectories)
    : pieces_(&pieces), trajectories_(&trajectories) {
  using Spread = ColumnPiece::Spread;
  std::int64_t unit = 0;
  for (const ColumnPiece& piece : pieces) {
    const Spread spread = piece.facts.spread;
    for (std::int64_t own = 0; own < piece.facts.units; ++own, ++unit) {
      const std::int64_t steps = trajectories ? trajectories->rows_of(unit).size() : 1;
      if (spread == Spread::step || spread == Spread::unit_and_step) {
        if (std::ssize(piece.values) != steps * (spread == Spread::step ? 1 : piece.facts.units)) {
          reject("{} has {} values, but a trajectory has {} steps", piece.label, piece.values.size(), steps);
        }
        const auto first = piece.values.begin() + (spread == Spread::step ? 0 : own * steps);
        values_.insert(values_.end(), first, first + steps);
      } else {
        values_.insert(values_.end(), steps,
                       spread == Spread::none ? std::nan("") : piece.values[spread == Spread::unit ? own : 0]);
      }
    }
    starts_.push_back(std::ssize(values_));
  }
}

std::size_t Column::index_at(std::int64_t anchor) const {
  return std::ranges::upper_bound(starts_, anchor) - starts_.begin() - 1;
}

std::string Column::label(std::int64_t anchor) const {
  using Spread = ColumnPiece::Spread;
  const ColumnPiece& piece = piece_at(anchor);
  const std::optional<RowOwners>& trajectories = *trajectories_;
  const auto unit_of = [&](std::int64_t each) { return trajectories ? trajectories->owner_of(each) : each; };
  const Spread spread = piece.facts.spread;
  std::string text = piece.label;
  if (spread == Spread::unit || spread == Spread::unit_and_step) {
    text += fmt::format(", row {}", unit_of(anchor) - unit_of(starts_[index_at(anchor)]));
  }
  if (trajectories && (spread == Spread::step || spread == Spread::unit_and_step)) {
    text += fmt::format(", step {}", anchor - trajectories->first_row(unit_of(anchor)));
  }
  return text;
}

}  // namespace tutti::io
