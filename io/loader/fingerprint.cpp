#include "io/loader/fingerprint.h"

#include <fmt/core.h>
#include <libdeflate.h>

#include <cfloat>
#include <cmath>
#include <map>

#include "io/loader/field_reader.h"
#include "runtime/comm/same_job.h"

namespace tutti::io {
namespace {

constexpr std::int64_t kProbedBytes = 64 << 20;
constexpr std::int64_t kMostProbes = 4096;
constexpr std::int64_t kOpeningBytes = kProbedBytes / kMostProbes;  // what opening a dataset costs as much as

std::uint32_t extend(std::uint32_t checksum, const Field& field, FieldReader& reader, std::span<const WantedRow> rows,
                     bool flushes = false) {
  std::vector<double> flushed;
  const auto add = [&](const StoredSample& sample, std::int64_t /*slot*/) {
    field.for_each_stretch(sample, [&](std::span<const double> values, std::int64_t /*first*/) {
      if (flushes) {
        flushed.assign(values.begin(), values.end());
        for (double& value : flushed) value = std::abs(value) < FLT_MIN ? std::copysign(0.0, value) : value;
        values = flushed;
      }
      checksum = libdeflate_crc32(checksum, values.data(), values.size_bytes());
    });
  };
  reader.read(rows, add, FieldReader::Cover::middle);
  return checksum;
}

// How many rows to read at once: whole chunks, unless those are huge.
std::int64_t step_of(const Source& source) {
  constexpr std::int64_t kLargestRead = 8 << 20;
  constexpr std::int64_t kMostRows = 1 << 16;
  return std::min(source.block_rows(64 << 10),
                  std::clamp<std::int64_t>(kLargestRead / source.row_bytes(), 1, kMostRows));
}

class RangeReader {
 public:
  explicit RangeReader(const Field& field) : field_(field), step_(step_of(field.source())), reader_(field, step_) {}

  std::uint32_t checksum_of(Range range, bool flushes = false) {
    std::uint32_t checksum = 0;
    for (std::int64_t row = range.begin; row < range.end;) {
      rows_.clear();
      while (row < range.end && std::ssize(rows_) < step_) rows_.push_back({row++, 0});
      checksum = extend(checksum, field_, reader_, rows_, flushes);
    }
    return checksum;
  }

 private:
  const Field& field_;
  std::int64_t step_;
  FieldReader reader_;
  std::vector<WantedRow> rows_;
};

std::vector<Range> rows_of_files(const Source& source) {
  std::vector<Range> files;
  const std::vector<Part>& parts = source.parts();
  for (std::size_t part = 0; part < parts.size(); ++part) {
    if (part == 0 || parts[part].array.file != parts[part - 1].array.file) files.push_back(source.rows_of(part));
    files.back().end = source.rows_of(part).end;
  }
  std::erase_if(files, [](Range rows) { return rows.size() == 0; });
  return files;
}

std::vector<Range> rows_to_probe(const Field& field) {
  const Source& source = field.source();
  std::vector<Range> files = rows_of_files(source);
  const std::int64_t stored = source.patch().empty() ? source.row_bytes() : 8 * source.chunk_bytes();
  const std::int64_t row_cost = std::max(stored, 4 * element_count(field.sample_shape()));
  if (source.rows() <= (kProbedBytes - std::ssize(source.parts()) * kOpeningBytes) / row_cost) return files;

  const std::int64_t step = step_of(source);
  const std::int64_t affordable = std::min(kMostProbes, kProbedBytes / row_cost / std::max(step, source.chunk_rows()));
  std::map<std::int64_t, std::int64_t> ends;
  const auto add = [&](std::int64_t row) {
    const Range part = source.rows_of(source.part_of(row));
    const std::int64_t begin = row - (row - part.begin) % step;
    ends[begin] = std::min(begin + step, part.end);
  };
  const std::int64_t gaps = std::max<std::int64_t>(affordable, 3) - 1;
  for (std::int64_t index = 0; index <= gaps; ++index) add((source.rows() - 1) * index / gaps);
  const std::int64_t probed_files = std::min(std::ssize(files), 16 * affordable);
  for (std::int64_t index = 0; index < probed_files; ++index) {
    const Range file = files[index * std::ssize(files) / probed_files];
    add(file.begin + file.size() / 2);
  }
  std::vector<Range> ranges;
  ranges.reserve(ends.size());
  for (const auto& [begin, end] : ends) ranges.push_back({begin, end});
  return ranges;
}

std::uint32_t checksum_of(const Field& field) {
  constexpr std::int64_t kMostValues = std::int64_t{1} << 18;
  const std::int64_t count = field.source().rows();
  const bool is_small = count <= std::max<std::int64_t>(3, kMostValues / element_count(field.sample_shape()));
  std::vector<WantedRow> rows{{0, 0}, {count / 2, 0}, {count - 1, 0}};
  if (is_small) rows.resize(count);
  for (std::int64_t row = 0; is_small && row < count; ++row) rows[row] = {row, 0};

  FieldReader reader(field, is_small ? field.source().block_rows(kMostValues) : 1);
  return extend(0, field, reader, rows);
}

}  // namespace

std::string fingerprint(const Split& split) {
  std::string text = fmt::format("{} samples", split.order().samples);
  for (const Field& field : split.fields()) {
    text += fmt::format(", {} {}", to_string(field.sample_shape()),
                        field.source().supplier() != nullptr ? "supplied" : fmt::format("{:08x}", checksum_of(field)));
  }
  const SampleList& list = split.fields().front().source().samples();
  for (const std::vector<double>* values : {&list.groups, &list.weights}) {
    if (!values->empty())
      text += fmt::format(", {:08x}", libdeflate_crc32(0, values->data(), std::span(*values).size_bytes()));
  }
  return text;
}

std::string common_fingerprint(const Split& train, Communicator& communicator) {
  const bool takes_it = train.fields().front().source().sharers().index == 0;
  std::string own;
  together(communicator, [&] { own = takes_it ? fingerprint(train) : ""; });
  std::string first = communicator.broadcast(own, 0);
  require_same(communicator, takes_it ? own : first, "the training data");
  return first;
}

FieldProbes take_probes(const Field& field) {
  FieldProbes result{field.source().rows(), {}};
  if (field.source().supplier() != nullptr) return result;
  RangeReader reader(field);
  for (const Range rows : rows_to_probe(field)) result.probes.push_back({rows, reader.checksum_of(rows)});
  return result;
}

std::optional<std::string> find_change(const Field& field, const FieldProbes& earlier) {
  const Source& source = field.source();
  if (source.rows() != earlier.rows) {
    return fmt::format("{} has changed from {} to {} samples", source.label(), earlier.rows, source.rows());
  }
  if (source.supplier() != nullptr) return std::nullopt;
  RangeReader reader(field);
  for (const Probe& probe : earlier.probes) {
    // A thread that trains has read subnormal floats as zeros, and this one may not.
    if (reader.checksum_of(probe.rows) == probe.checksum || reader.checksum_of(probe.rows, true) == probe.checksum)
      continue;
    const std::string first = source.parts()[source.part_of(probe.rows.begin)].array.label();
    if (source.variables().size() == 1) return fmt::format("{} holds other values", first);
    return fmt::format("{}, or another variable of {} in that file, holds other values", first, field.spec().key);
  }
  return std::nullopt;
}

}  // namespace tutti::io
