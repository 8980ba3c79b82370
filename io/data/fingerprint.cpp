#include "io/data/fingerprint.h"

#include <fmt/core.h>
#include <libdeflate.h>

#include "io/data/field_reader.h"

namespace tutti::io {
namespace {

std::uint32_t checksum_of(const Field& field) {
  constexpr std::int64_t kMostValues = std::int64_t{1} << 18;
  const std::int64_t count = field.source().rows();
  const bool is_small = count <= std::max<std::int64_t>(3, kMostValues / element_count(field.sample_shape()));
  std::vector<WantedRow> rows{{0, 0}, {count / 2, 0}, {count - 1, 0}};
  if (is_small) rows.resize(count);
  for (std::int64_t row = 0; is_small && row < count; ++row) rows[row] = {row, 0};

  std::uint32_t checksum = 0;
  FieldReader(field, is_small ? field.source().block_rows(kMostValues) : 1)
      .read(rows, [&](const StoredSample& sample, std::int64_t /*slot*/) {
        field.for_each_stretch(sample, [&](std::span<const double> values, std::int64_t /*first*/) {
          checksum = libdeflate_crc32(checksum, values.data(), values.size_bytes());
        });
      });
  return checksum;
}

}  // namespace

std::string fingerprint(const Split& split) {
  std::string text = fmt::format("{} samples", split.order().samples);
  for (const Field& field : split.fields()) {
    text += fmt::format(", {} {}", to_string(field.sample_shape()),
                        field.source().supplier() != nullptr ? "supplied" : fmt::format("{:08x}", checksum_of(field)));
  }
  return text;
}

}  // namespace tutti::io
