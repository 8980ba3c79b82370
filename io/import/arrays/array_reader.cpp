#include "io/import/arrays/array_reader.h"

#include <algorithm>
#include <cstring>

#include "io/files/encoding.h"
#include "io/files/scratch_file.h"
#include "runtime/base/error.h"
#include "runtime/base/range.h"

namespace tutti::io {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{1} << 20U;
constexpr std::size_t kBandBytes = std::size_t{32} << 20U;
constexpr std::size_t kLargestSample = std::size_t{1} << 30U;

double ratio(std::size_t part, std::size_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

void swap_bytes(std::span<std::byte> bytes, std::size_t size) {
  for (auto word = bytes.begin(); size > 1 && word != bytes.end(); word += static_cast<std::ptrdiff_t>(size)) {
    std::reverse(word, word + static_cast<std::ptrdiff_t>(size));
  }
}

// In place: no character grows.
void convert_to_utf8(std::span<std::byte> strings, std::size_t size, const ByteSource& source) {
  Decoder decoder("UTF-32LE");
  std::string text;
  for (std::size_t at = 0; at < strings.size(); at += size) {
    std::string_view bytes(reinterpret_cast<const char*>(&strings[at]), size);
    text.clear();
    if (decoder.decode(bytes, text) != Decoder::Stop::end) {
      reject("{} holds text that is not Unicode; it may be damaged", source.label());
    }
    text.resize(size);
    std::memcpy(&strings[at], text.data(), size);
  }
}

void read_in_file_order(ByteSource& source, const ArrayHeader& header, const ValueSink& sink) {
  const std::size_t size = header.type.bytes;
  const std::size_t total = element_count(header.shape) * size;
  std::vector<std::byte> piece(std::min(total, round_up(kPieceBytes, size)));
  for (std::size_t done = 0; done < total;) {
    piece.resize(std::min(piece.size(), total - done));
    source.read_exactly(piece.data(), piece.size());
    const bool is_text = header.type.kind == StoredType::Kind::text;
    if (header.is_big_endian) swap_bytes(piece, header.is_utf32 ? 4 : is_text ? 1 : size);
    if (header.is_utf32) convert_to_utf8(piece, size, source);
    done += piece.size();
    sink(piece, ratio(done, total));
  }
  // Reading past the end also has the checksum verified.
  if (source.read(piece.data(), 1) != 0) {
    reject("{} holds more data than its shape {} calls for: its header is damaged, or several arrays share the file",
           source.label(), to_string(header.shape));
  }
}

// Walks over a sample in Fortran order, and gives each value's row-major place.
class FortranWalk {
 public:
  explicit FortranWalk(const Shape& sample) : sample_(sample), index_(sample.size()), strides_(sample.size(), 1) {
    for (std::size_t axis = sample.size() - 1; axis > 0; --axis) strides_[axis - 1] = strides_[axis] * sample[axis];
  }

  std::size_t next() {
    const std::int64_t place = place_;
    for (std::size_t axis = 0; axis < sample_.size(); ++axis) {
      place_ += strides_[axis];
      if (++index_[axis] < sample_[axis]) break;
      place_ -= strides_[axis] * std::exchange(index_[axis], 0);
    }
    return place;
  }

 private:
  Shape sample_;
  Shape index_;
  Shape strides_;
  std::int64_t place_ = 0;
};

// The file holds one column after another, each with a value for every row. A band of rows takes a part of each.
void transpose(const ScratchFile& file, const ArrayHeader& header, const ValueSink& sink) {
  const std::size_t size = header.type.bytes;
  const auto rows = static_cast<std::size_t>(header.shape[0]);
  const auto columns = static_cast<std::size_t>(element_count(axes_from(header.shape, 1)));
  const std::size_t band_rows = std::max<std::size_t>(1, kBandBytes / (columns * size));
  // Short columns are read many at a time, with the unwanted rows between them.
  const std::size_t columns_per_read = rows * size <= 4096 ? kPieceBytes / (rows * size) : 1;
  FortranWalk walk(axes_from(header.shape, 1));
  std::vector<std::byte> band;
  std::vector<std::byte> piece;
  for (std::size_t first_row = 0; first_row < rows; first_row += band_rows) {
    const std::size_t height = std::min(band_rows, rows - first_row);
    band.resize(height * columns * size);
    for (std::size_t first = 0; first < columns; first += columns_per_read) {
      const std::size_t width = std::min(columns_per_read, columns - first);
      piece.resize(((width - 1) * rows + height) * size);
      file.read((first * rows + first_row) * size, piece.data(), piece.size());
      for (std::size_t column = 0; column < width; ++column) {
        const std::size_t place = walk.next();
        for (std::size_t row = 0; row < height; ++row) {
          std::memcpy(&band[(row * columns + place) * size], &piece[(column * rows + row) * size], size);
        }
      }
    }
    sink(band, ratio(first_row + height, rows));
  }
}

}  // namespace

void check_array(const ByteSource& source, const ArrayHeader& header) {
  const Shape& shape = header.shape;
  if (shape.empty()) reject("{} is a single value, with no axis that counts samples", source.label());
  if (std::ranges::count(shape, 0) > 0) reject("{} is empty: its shape is {}", source.label(), to_string(shape));
  auto sample_bytes = static_cast<double>(header.type.bytes);
  for (const std::int64_t extent : axes_from(shape, 1)) sample_bytes *= static_cast<double>(extent);
  if (sample_bytes > kLargestSample || sample_bytes * static_cast<double>(shape[0]) > kMaxElements) {
    reject("{} claims shape {}, above the limit of 1 GiB a sample or 64 TiB in all; its header may be damaged",
           source.label(), to_string(shape));
  }
}

void read_array(ByteSource& source, const ArrayHeader& header, const std::filesystem::path& scratch_folder,
                const ValueSink& sink) {
  if (!header.is_fortran_order || header.shape.size() == 1) {
    read_in_file_order(source, header, sink);
    return;
  }
  ScratchFile file(scratch_folder);
  read_in_file_order(source, header, [&](std::span<const std::byte> values, double done) {
    file.append(values.data(), values.size());
    sink({}, done / 2);
  });
  transpose(file, header, [&](std::span<const std::byte> values, double done) { sink(values, (1 + done) / 2); });
}

}  // namespace tutti::io
