#include "io/loader/foreground.h"

#include <cmath>

#include "io/loader/block_scan.h"
#include "runtime/base/error.h"
#include "runtime/math/random.h"

namespace tutti::io {
namespace {

// Each value that it is offered is equally likely to stay.
struct Reservoir {
  std::span<double> places;
  std::uint64_t key = 0;
  std::uint64_t offered = 0;

  // Null if this one does not.
  double* offer() {
    ++offered;
    const std::uint64_t place = offered <= places.size() ? offered - 1 : math::random64(key, offered) % offered;
    return place < places.size() ? &places[place] : nullptr;
  }
};

std::int64_t place_in_sample(std::int64_t value, const Patch& tile, PatchPoint extent) {
  std::int64_t place = 0;
  std::int64_t stride = 1;
  for (std::size_t axis = kMostPatchAxes; axis-- > 0; stride *= extent[axis]) {
    place += (tile.corner[axis] + value % tile.size[axis]) * stride;
    value /= tile.size[axis];
  }
  return place;
}

void add_tile(const Field& field, const StoredSample& tile, PatchPoint extent, Reservoir& reservoir) {
  field.for_each_stretch(tile, [&](std::span<const double> values, std::int64_t first) {
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      if (values[i] == 0 || std::isnan(values[i])) continue;
      if (field.spec().one_hot && (first + i) / field.channel_length() % field.channels() == 0) continue;
      double* place = reservoir.offer();
      if (place != nullptr) *place = static_cast<double>(place_in_sample(first + i, *tile.patch, extent) + 1);
    }
  });
}

}  // namespace

ForegroundPlaces find_foreground(const Field& field, const Subset& subset, const LoadSettings& settings,
                                 Communicator& communicator) {
  constexpr std::int64_t kAllPlaces = 1 << 21;
  const RankPlace place = communicator.place();
  ForegroundPlaces found{std::clamp<std::int64_t>(kAllPlaces / subset.samples(), 16, 4096), {}};
  together(communicator, [&] {
    found.places.resize(subset.samples() * found.room);
    const BlockScan scan(field, subset, settings.threads, settings.memory / 2 / place.local_ranks);
    scan.run(share_of(scan.blocks(), place.rank, place.ranks), scan.blocks(),
             [&](std::int64_t /*task*/, FieldReader& reader, std::span<const WantedRow> rows) {
               for (const WantedRow& row : rows) {
                 Reservoir reservoir{std::span(found.places).subspan(row.slot * found.room, found.room),
                                     math::mix64(row.row)};
                 const PatchPoint extent = field.source().samples().extent_of(row.row);
                 reader.read({&row, 1}, [&](const StoredSample& tile, std::int64_t /*slot*/) {
                   add_tile(field, tile, extent, reservoir);
                 });
               }
             });
  });
  // Each sample is one rank's, so their exchange adds zeros.
  communicator.sum(found.places.data(), std::ssize(found.places), DType::f64);
  together(communicator, [&] {
    if (std::ranges::max(found.places) > 0) return;
    reject("{} is 0 in every training sample, so data.patches.foreground finds nothing. Check its 'field'",
           field.label());
  });
  return found;
}

}  // namespace tutti::io
