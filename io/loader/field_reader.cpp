#include "io/loader/field_reader.h"

#include <cmath>

#include "io/loader/piece_plan.h"
#include "io/loader/region_reader.h"
#include "runtime/base/error.h"
#include "runtime/base/span_log.h"
#include "runtime/base/stopwatch.h"

namespace tutti::io {
namespace {

// Room for the pieces that two runs of rows and their windows lie in, or for those around a few patches.
std::size_t own_cache_bytes(const Field& field, std::int64_t most_rows) {
  constexpr std::int64_t kLeast = 256 << 10;
  constexpr std::int64_t kMostAround = 256 << 20;
  const Source& source = field.source();
  const auto sample = static_cast<std::int64_t>(field.unpacked_length() * sizeof(double));
  std::int64_t frame = source.row_bytes() + (source.parts().front().array.is_ragged() ? sample : 0);
  if (!source.patch().empty()) {
    // Where each chunk is a whole slice, all the tiles of a layer need the same ones, which far outweigh a tile.
    const std::int64_t around = std::min(bytes_around_patch(field), kMostAround);
    frame = std::min(frame, std::max(8 * (sample + source.chunk_bytes()), around));
  }
  return kLeast + (2 * most_rows + source.samples().span().size() - 1) * frame;
}

}  // namespace

FieldReader::FieldReader(const Field& field, std::int64_t most_rows, std::shared_ptr<RegionReader> regions)
    : field_(field), most_rows_(most_rows), regions_(std::move(regions)) {
  if (regions_) return;
  if (const Supplier* supplier = field.source().supplier()) {
    supplied_.emplace(*supplier, std::min(most_rows, SuppliedRows::block_rows(*supplier)));
  } else if (field.source().is_cut()) {
    regions_ = std::make_shared<RegionReader>(
        std::vector{&field}, std::make_shared<PieceCache>(own_cache_bytes(field, most_rows), most_rows));
  } else {
    reader_.reserve(most_rows * field.source().row_bytes(), field.source().chunk_bytes());
  }
}

std::size_t FieldReader::bytes_for(const Field& field, std::int64_t most_rows) {
  if (field.source().is_cut()) return RegionReader::bytes_for({&field}) + own_cache_bytes(field, most_rows);
  return most_rows * field.source().row_bytes() + 2 * ChunkDecoder::room_for(field.source().chunk_bytes());
}

Tiles FieldReader::tiles_of(std::int64_t row) const {
  const Shape& patch = field_.source().patch();
  const PatchPoint size = last_extents(patch, patch.size());
  return {patch.empty() ? size : field_.source().samples().extent_of(row), size};
}

Patch FieldReader::middle_of(std::int64_t row) const {
  const Tiles tiles = tiles_of(row);
  const Patch tile = tiles[tiles.count() / 2];
  return Patch::at(tile.corner, tile.size);
}

void FieldReader::read_cut(std::span<const WantedRow> rows,
                           const std::function<void(const StoredSample&, std::int64_t)>& visit, Cover cover) {
  for (const WantedRow& wanted : rows) {
    const Tiles tiles = tiles_of(wanted.row);
    for (std::int64_t tile = 0; tile < (cover == Cover::whole ? tiles.count() : 1); ++tile) {
      const Patch patch = cover == Cover::whole ? tiles[tile] : middle_of(wanted.row);
      StoredSample sample = regions_->read(field_, wanted.row, patch);
      const std::span<double> values = sample.unpacked.value_or(std::span<double>());
      patch.for_each_foreign_run(std::ssize(values),
                                 [&](Range run) { std::fill_n(values.begin() + run.begin, run.size(), NAN); });
      sample.patch = &patch;
      visit(sample, wanted.slot);
    }
  }
}

void FieldReader::read_stored(std::span<const WantedRow> rows, const std::function<void(const StoredSample&)>& visit) {
  if (!regions_) return read(rows, [&](const StoredSample& sample, std::int64_t /*slot*/) { visit(sample); });
  for (const WantedRow& wanted : rows) {
    const Tiles tiles = tiles_of(wanted.row);
    for (std::int64_t tile = 0; tile < tiles.count(); ++tile) {
      regions_->for_each_stored_run(field_, wanted.row, tiles[tile], visit);
    }
  }
}

void FieldReader::load_cut(std::int64_t row, const Patch& patch, std::byte* place) {
  StoredSample sample = regions_->gather(field_, row, patch);
  if (!field_.source().patch().empty()) sample.patch = &patch;
  try {
    field_.convert(sample, place);
  } catch (const InputError&) {
    // Only its regions know which variable and which step a bad value came from.
    regions_->for_each_stored_run(field_, row, patch, [&](const StoredSample& run) { field_.check_present(run); });
    throw;
  }
}

void FieldReader::load(std::span<const WantedRow> rows, std::byte* samples, LoadCost& cost,
                       std::span<const Patch> patches) {
  const Stopwatch watch;
  const std::size_t bytes = field_.sample_bytes();
  if (regions_) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      load_cut(rows[i].row, patches.empty() ? middle_of(rows[i].row) : patches[i], samples + rows[i].slot * bytes);
    }
  } else {
    read(rows, [&](const StoredSample& sample, std::int64_t slot) { field_.convert(sample, samples + slot * bytes); });
  }
  const ReadCost spent = regions_ ? regions_->take_cost() : reader_.take_cost();
  const double transform = std::max(0.0, watch.seconds() - spent.read_seconds - spent.decode_seconds);
  cost += {{spent.read_seconds, spent.decode_seconds, transform}, spent.chunks};
  log_spans("reader", {{"read", spent.read_seconds}, {"decode", spent.decode_seconds}, {"transform", transform}});
}

FieldReader::Stretch FieldReader::fetch_front(std::span<const WantedRow> rows, SuppliedRows& supplied) {
  supplied.clear();
  std::int64_t count = 0;
  while (count < std::ssize(rows) && !supplied.full() && rows[count].row == rows.front().row + count) {
    supplied.add(rows[count++].row);
  }
  supplied.fetch(0);
  const StoredSample first = supplied.first(field_, walk_);
  return {static_cast<std::size_t>(count), first.part, first.row, first.first, field_.source().row_bytes()};
}

FieldReader::Stretch FieldReader::read_front(std::span<const WantedRow> rows) {
  if (supplied_) return fetch_front(rows, *supplied_);
  const Source& source = field_.source();
  const std::size_t index = source.part_of(rows.front().row);
  const Part& part = source.parts()[index];
  const std::int64_t shift = part.rows.begin - source.variables().front().frames_of(index).begin;
  const std::int64_t first = source.frame_of(rows.front().row) + shift;
  const std::int64_t chunk = part.chunk_rows();

  // A read ends with a chunk if it can. Where samples run along the last axis, every read is many small ones.
  std::int64_t end = first + most_rows_;
  if (end - end % chunk > first) end -= end % chunk;
  end = std::min(end, part.rows.end);
  const std::int64_t gap = part.axis == std::size_t{0} ? kLargestGapBytes / part.row_bytes() : most_rows_;
  std::int64_t last = first;
  std::size_t count = 1;
  for (; count < rows.size(); ++count) {
    const std::int64_t row = source.frame_of(rows[count].row) + shift;
    if (row >= end || (row - last > gap + 1 && row / chunk != last / chunk)) break;
    last = row;
  }

  const Box box = field_.view().box(part, {first, last + 1});
  const Values values = reader_.read(part.array, box, part.axis);
  return {count,
          &part,
          first,
          field_.view().locate(part, box, values, walk_),
          part.axis ? values.strides[*part.axis] : 0,
          values.holes};
}

}  // namespace tutti::io
