#include "io/weights/safetensors.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "io/files/file.h"
#include "io/formats/hdf5/scalar.h"
#include "runtime/base/error.h"
#include "runtime/math/half.h"

namespace tutti::io {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little);

constexpr std::int64_t kLengthBytes = 8;
constexpr std::uint64_t kLongestHeader = 100'000'000;  // the format's own limit

[[noreturn]] void reject_file(const std::string& path, const std::string& cause) {
  reject("'{}' is not a safetensors file, or is damaged or cut short: {}. Save or copy it again", path, cause);
}

std::vector<std::int64_t> sizes_in(const Json& list) {
  if (!list.is_array() || !std::ranges::all_of(list, [](const Json& n) {
        return n.is_number_unsigned() && n.get<std::uint64_t>() <= std::uint64_t{kMaxElements};
      })) {
    reject("its header has a shape or offsets that are no list of sizes");
  }
  return list.get<std::vector<std::int64_t>>();
}

// 0 for a type that cannot be read.
std::int64_t float_bytes(const std::string& dtype) {
  if (dtype == "F16" || dtype == "BF16") return 2;
  return dtype == "F32" ? 4 : (dtype == "F64" ? 8 : 0);
}

}  // namespace

SafetensorsReader::SafetensorsReader(std::string path) : path_(std::move(path)) {
  require_readable(path_, "weights file");
  if (!std::filesystem::is_regular_file(path_)) reject_file(path_, "it is not a regular file");
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path_));
  file_.open(path_, std::ios::binary);
  std::uint64_t length = 0;
  read_bytes({0, kLengthBytes}, &length);
  if (length > kLongestHeader) reject_file(path_, "it does not start with a header of at most 100 MB");
  const std::int64_t data_start = kLengthBytes + static_cast<std::int64_t>(length);
  std::string text(length, ' ');
  read_bytes({kLengthBytes, data_start}, text.data());

  try {
    const Json header = Json::parse(text);
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name == "__metadata__") continue;
      const std::vector<std::int64_t> offsets = sizes_in(entry.at("data_offsets"));
      if (offsets.size() != 2 || offsets[0] > offsets[1] || data_start + offsets[1] > size) {
        reject("tensor '{}' does not lie inside the file", name);
      }
      entries_[name] = {entry.at("dtype").get<std::string>(), sizes_in(entry.at("shape")),
                        Range{data_start + offsets[0], data_start + offsets[1]}};
    }
  } catch (const Json::exception&) {
    reject_file(path_, "its header is not the JSON that the format asks for");
  } catch (const InputError& error) {
    reject_file(path_, error.what());
  }
}

void SafetensorsReader::read_bytes(Range bytes, void* destination) {
  if (!file_.seekg(bytes.begin).read(static_cast<char*>(destination), bytes.size())) {
    reject_file(path_, fmt::format("it ends before byte {}", bytes.end));
  }
}

void SafetensorsReader::check(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  const std::int64_t width = float_bytes(entry.dtype);
  if (width == 0) reject("'{}': tensor '{}' has type {}; save it as F16, BF16, F32 or F64", path_, name, entry.dtype);
  if (const std::int64_t count = element_count(entry.shape); entry.bytes.size() != count * width) {
    reject_file(path_, fmt::format("tensor '{}' has {} bytes for {} values", name, entry.bytes.size(), count));
  }
}

std::vector<double> SafetensorsReader::read(const std::string& name, Range values) {
  check(name);
  const Entry& entry = entries_.at(name);
  const std::int64_t width = float_bytes(entry.dtype);
  const Range bytes{entry.bytes.begin + values.begin * width, entry.bytes.begin + values.end * width};
  if (entry.dtype == "BF16") {
    std::vector<math::BFloat16> stored(values.size());
    read_bytes(bytes, stored.data());
    return {stored.begin(), stored.end()};
  }
  std::vector<std::byte> stored(bytes.size());
  read_bytes(bytes, stored.data());
  std::vector<double> wide(values.size());
  hdf5::widen({.bytes = width}, stored.data(), width, values.size(), wide.data());
  return wide;
}

void write_safetensors(const std::string& path, const std::vector<NamedShape>& tensors, DType dtype,
                       const std::function<void(const AppendValues&)>& write_values) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  std::size_t offset = 0;
  for (const NamedShape& tensor : tensors) {
    const std::size_t end = offset + static_cast<std::size_t>(element_count(tensor.shape)) * size_of(dtype);
    header[tensor.name] = {
        {"dtype", dtype == DType::f64 ? "F64" : "F32"}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize(round_up<std::size_t>(text.size(), kLengthBytes), ' ');  // aligns the data for readers that map the file
  const std::uint64_t length = text.size();

  PendingFile pending(path);
  OutputFile file(pending.path());
  file.write(&length, sizeof length);
  file.write(text);
  write_values([&](const std::vector<double>& values) {
    with_float_type(dtype, [&]<class T>(T) {
      const std::vector<T> stored(values.begin(), values.end());
      file.write(stored.data(), stored.size() * sizeof(T));
    });
  });
  file.flush();
  pending.commit();
}

bool is_valid_tensor_name(const std::string& name) {
  const auto dump = [&](Json::error_handler_t on_bad_bytes) { return Json(name).dump(-1, ' ', false, on_bad_bytes); };
  return dump(Json::error_handler_t::ignore) == dump(Json::error_handler_t::replace);
}

}  // namespace tutti::io
