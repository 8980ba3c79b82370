#include "io/import/idx.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>

#include "io/hdf5/writer.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr std::size_t kBytesPerWrite = std::size_t{4} << 20U;
constexpr std::size_t kLargestSample = std::size_t{1} << 30U;

// Two zero bytes, a type code, the number of axes, their 32-bit lengths, then the values; all big-endian.
class IdxFile {
 public:
  explicit IdxFile(std::string path) : path_(std::move(path)) {
    require_readable(path_, "IDX file");
    file_.reset(gzopen(path_.c_str(), "rb"));
    if (!file_) reject("cannot open '{}': {}", path_, last_system_error());

    const std::map<int, Element> elements{{0x08, Element::u8},  {0x09, Element::i8},  {0x0B, Element::i16},
                                          {0x0C, Element::i32}, {0x0D, Element::f32}, {0x0E, Element::f64}};
    std::array<std::uint8_t, 4> magic{};
    if (read_some(magic.data(), magic.size()) != magic.size() || magic[0] != 0 || magic[1] != 0 ||
        !elements.contains(magic[2]) || magic[3] < 1 || magic[3] > 32) {
      reject("'{}' is not an IDX file: it does not start with the format's magic number", path_);
    }
    element_ = elements.at(magic[2]);
    std::vector<std::uint32_t> extents(magic[3]);
    read_values(extents.data(), extents.size(), sizeof(std::uint32_t));
    shape_.assign(extents.begin(), extents.end());
    if (std::ranges::count(shape_, 0) > 0) reject("'{}' is empty: its shape is {}", path_, to_string(shape_));

    auto sample_bytes = static_cast<double>(size_of(element_));
    for (const std::int64_t extent : axes_from(shape_, 1)) sample_bytes *= static_cast<double>(extent);
    if (sample_bytes > kLargestSample) {
      reject("'{}' claims shape {}, above the limit of 1 GiB a sample; its header may be damaged", path_,
             to_string(shape_));
    }
    sample_bytes_ = static_cast<std::size_t>(sample_bytes);
  }

  [[nodiscard]] const Shape& shape() const { return shape_; }

  void copy_to(hdf5::Writer& writer, const std::string& dataset) {
    writer.begin_dataset(dataset, shape_, element_);
    const std::size_t rows_per_write = std::max<std::size_t>(1, kBytesPerWrite / sample_bytes_);
    std::vector<std::byte> buffer(rows_per_write * sample_bytes_);
    for (Range rows; rows.end < shape_[0];) {
      rows = {rows.end, std::min(shape_[0], rows.end + static_cast<std::int64_t>(rows_per_write))};
      read_values(buffer.data(), static_cast<std::size_t>(rows.size()) * sample_bytes_ / size_of(element_),
                  size_of(element_));
      writer.write(rows, buffer.data());
    }
    // Reading past the end also makes zlib verify the checksum.
    if (read_some(buffer.data(), 1) != 0) {
      reject("'{}' holds more data than its shape {} calls for; its header may be damaged", path_, to_string(shape_));
    }
  }

 private:
  std::size_t read_some(void* destination, std::size_t bytes) {
    const std::size_t count = gzfread(destination, 1, bytes, file_.get());
    int status = Z_OK;
    const char* cause = gzerror(file_.get(), &status);
    if (status != Z_OK) reject("'{}' is damaged or cut short ({}). Download it again", path_, cause);
    return count;
  }

  void read_values(void* destination, std::size_t count, std::size_t size) {
    if (read_some(destination, count * size) != count * size) {
      reject("'{}' is cut short: it holds less than its header calls for. Download it again", path_);
    }
    auto* bytes = static_cast<std::byte*>(destination);
    for (std::size_t i = 0; size > 1 && i < count; ++i) std::reverse(bytes + i * size, bytes + (i + 1) * size);
  }

  std::string path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_{nullptr, gzclose};
  Element element_;
  Shape shape_;
  std::size_t sample_bytes_;
};

}  // namespace

std::vector<Shape> import_idx(const std::vector<IdxInput>& inputs, const std::string& output) {
  std::vector<IdxFile> files;
  std::vector<Shape> shapes;
  for (const IdxInput& input : inputs) {
    shapes.push_back(files.emplace_back(input.path).shape());
    if (shapes.back()[0] != shapes[0][0]) {
      reject("'{}' has {} samples, but '{}' has {}. Give files of the same split", inputs[0].path, shapes[0][0],
             input.path, shapes.back()[0]);
    }
  }
  hdf5::Writer writer(output);
  for (std::size_t i = 0; i < files.size(); ++i) files[i].copy_to(writer, inputs[i].dataset);
  writer.commit();
  return shapes;
}

}  // namespace tutti::io
