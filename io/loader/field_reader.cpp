#include "io/loader/field_reader.h"

#include "runtime/base/span_log.h"
#include "runtime/base/stopwatch.h"

namespace tutti::io {
namespace {

// Reading through a gap of this size costs about as much as another read.
constexpr std::int64_t kLargestGapBytes = 32 << 10;

}  // namespace

FieldReader::FieldReader(const Field& field, std::int64_t most_rows) : field_(field), most_rows_(most_rows) {
  if (const Supplier* supplier = field.source().supplier()) {
    supplied_.emplace(*supplier, std::min(most_rows, SuppliedRows::block_rows(*supplier)));
  } else {
    reader_.reserve(most_rows * field.source().row_bytes(), field.source().chunk_bytes());
  }
}

std::size_t FieldReader::bytes_for(const Field& field, std::int64_t most_rows) {
  return most_rows * field.source().row_bytes() + 2 * ChunkDecoder::room_for(field.source().chunk_bytes());
}

void FieldReader::load(std::span<const WantedRow> rows, std::byte* samples, LoadCost& cost) {
  const Stopwatch watch;
  const std::size_t bytes = field_.sample_bytes();
  read(rows, [&](const StoredSample& sample, std::int64_t slot) { field_.convert(sample, samples + slot * bytes); });
  const ReadCost spent = reader_.take_cost();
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
  const std::int64_t shift = part.rows.begin - source.rows_of(index).begin;
  const std::int64_t first = rows.front().row + shift;
  const std::int64_t chunk = part.chunk_rows();

  // A read ends with a chunk if it can. Where samples run along the last axis, every read is many small ones.
  std::int64_t end = first + most_rows_;
  if (end - end % chunk > first) end -= end % chunk;
  end = std::min(end, part.rows.end);
  const std::int64_t gap = part.axis == std::size_t{0} ? kLargestGapBytes / part.row_bytes() : most_rows_;
  std::int64_t last = first;
  std::size_t count = 1;
  for (; count < rows.size(); ++count) {
    const std::int64_t row = rows[count].row + shift;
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
