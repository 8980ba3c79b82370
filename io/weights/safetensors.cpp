#include "io/weights/safetensors.h"

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "io/files/file.h"
#include "io/formats/arrays/scalar.h"
#include "runtime/base/dtype.h"
#include "runtime/base/error.h"
#include "runtime/math/half.h"

namespace tutti::io {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little);

constexpr std::int64_t kLengthBytes = 8;
constexpr std::uint64_t kLongestHeader = 100'000'000;  // the format's own limit

std::vector<std::int64_t> sizes_in(const Json& list) {
  if (!list.is_array() || !std::ranges::all_of(list, [](const Json& n) {
        return n.is_number_unsigned() && n.get<std::uint64_t>() <= std::uint64_t{kMaxElements};
      })) {
    reject("its header has a shape or offsets that are no list of sizes");
  }
  return list.get<std::vector<std::int64_t>>();
}

// Of 0 bytes for a type that cannot be read. A complex number is two values.
Scalar scalar_named(const std::string& dtype) {
  using enum Scalar::Kind;
  static const std::map<std::string, std::pair<Scalar::Kind, std::int64_t>> types{
      {"F16", {floating, 2}},        {"BF16", {floating, 2}},        {"F32", {floating, 4}},
      {"F64", {floating, 8}},        {"C64", {floating, 4}},         {"I64", {signed_integer, 8}},
      {"I32", {signed_integer, 4}},  {"I16", {signed_integer, 2}},   {"I8", {signed_integer, 1}},
      {"U8", {unsigned_integer, 1}}, {"BOOL", {unsigned_integer, 1}}};
  const auto type = types.find(dtype);
  return type == types.end() ? Scalar{.bytes = 0} : Scalar{type->second.first, false, type->second.second};
}

void write_as(OutputFile& file, const std::vector<double>& values, const Scalar& scalar) {
  if (scalar.kind == Scalar::Kind::floating) {
    with_float_type(scalar.bytes == sizeof(double) ? DType::f64 : DType::f32, [&]<class T>(T) {
      const std::vector<T> stored(values.begin(), values.end());
      file.write(stored.data(), stored.size() * sizeof(T));
    });
    return;
  }
  for (const double value : values) {
    const std::int64_t whole = std::llround(value);
    file.write(&whole, scalar.bytes);
  }
}

}  // namespace

void SafetensorsReader::reject_file(const std::string& cause) const {
  reject("'{}' is not a {} file, or is damaged or cut short: {}. Save or copy it again", path_,
         role_ == "model file" ? "model" : "safetensors", cause);
}

SafetensorsReader::SafetensorsReader(std::string path, std::string role)
    : path_(std::move(path)), role_(std::move(role)) {
  require_readable(path_, role_);
  if (!std::filesystem::is_regular_file(path_)) reject_file("it is not a regular file");
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path_));
  file_.open(path_, std::ios::binary);
  std::uint64_t length = 0;
  read_bytes({0, kLengthBytes}, &length);
  if (length > kLongestHeader) reject_file("it does not start with a header of at most 100 MB");
  const std::int64_t data_start = kLengthBytes + static_cast<std::int64_t>(length);
  if (data_start > size) reject_file(fmt::format("it ends before byte {}", data_start));
  std::string text(length, ' ');
  read_bytes({kLengthBytes, data_start}, text.data());

  try {
    const Json header = Json::parse(text);
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name == "__metadata__") {
        for (const auto& [key, value] : entry.items()) {
          if (value.is_string()) metadata_[key] = value;
        }
        continue;
      }
      const std::vector<std::int64_t> offsets = sizes_in(entry.at("data_offsets"));
      if (offsets.size() != 2 || offsets[0] > offsets[1] || data_start + offsets[1] > size) {
        reject("tensor '{}' does not lie inside the file", name);
      }
      entries_[name] = {entry.at("dtype").get<std::string>(), sizes_in(entry.at("shape")),
                        Range{data_start + offsets[0], data_start + offsets[1]}};
      if (entries_[name].dtype == "C64") entries_[name].shape.push_back(2);
    }
  } catch (const Json::exception&) {
    reject_file("its header is not the JSON that the format asks for");
  } catch (const InputError& error) {
    reject_file(error.what());
  }
}

void SafetensorsReader::read_bytes(Range bytes, void* destination) {
  if (!file_.seekg(bytes.begin).read(static_cast<char*>(destination), bytes.size())) {
    reject_file(fmt::format("it ends before byte {}", bytes.end));
  }
}

void SafetensorsReader::check(const std::string& name, bool allows_integers) const {
  const Entry& entry = entries_.at(name);
  const Scalar scalar = scalar_named(entry.dtype);
  if (scalar.bytes == 0 || (scalar.kind != Scalar::Kind::floating && !allows_integers)) {
    reject("'{}': tensor '{}' has type {}; save it as F16, BF16, F32 or F64", path_, name, entry.dtype);
  }
  if (const std::int64_t count = element_count(entry.shape); entry.bytes.size() != count * scalar.bytes) {
    reject_file(fmt::format("tensor '{}' has {} bytes for {} values", name, entry.bytes.size(), count));
  }
}

std::uint32_t SafetensorsReader::checksum(const std::string& name) {
  constexpr std::int64_t kPieceBytes = std::int64_t{1} << 20;
  std::vector<Bytef> bytes;
  uLong crc = 0;
  for_each_piece(entries_.at(name).bytes, kPieceBytes, [&](Range piece) {
    bytes.resize(piece.size());
    read_bytes(piece, bytes.data());
    crc = crc32_z(crc, bytes.data(), bytes.size());
  });
  return static_cast<std::uint32_t>(crc);
}

std::vector<double> SafetensorsReader::read(const std::string& name, Range values) {
  check(name, true);
  const Entry& entry = entries_.at(name);
  const std::int64_t width = scalar_named(entry.dtype).bytes;
  const Range bytes{entry.bytes.begin + values.begin * width, entry.bytes.begin + values.end * width};
  if (entry.dtype == "BF16") {
    std::vector<math::BFloat16> stored(values.size());
    read_bytes(bytes, stored.data());
    return {stored.begin(), stored.end()};
  }
  std::vector<std::byte> stored(bytes.size());
  read_bytes(bytes, stored.data());
  std::vector<double> wide(values.size());
  widen(scalar_named(entry.dtype), stored.data(), width, values.size(), wide.data());
  return wide;
}

void write_safetensors(const std::string& path, const std::vector<SavedShape>& tensors,
                       const std::function<void(const AppendValues&)>& write_values) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  std::size_t offset = 0;
  for (auto [name, shape, dtype] : tensors) {
    const std::size_t end = offset + element_count(shape) * scalar_named(dtype).bytes;
    if (dtype == "C64") shape.pop_back();
    header[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize(round_up<std::size_t>(text.size(), kLengthBytes), ' ');  // aligns the data for readers that map the file
  const std::uint64_t length = text.size();

  PendingFile pending(path);
  OutputFile file(pending.path());
  file.write(&length, sizeof length);
  file.write(text);
  auto tensor = tensors.begin();
  std::int64_t written = 0;
  write_values([&](const std::vector<double>& values) {
    write_as(file, values, scalar_named(tensor->dtype));
    written += std::ssize(values);
    if (written < element_count(tensor->shape)) return;
    written = 0;
    ++tensor;
  });
  file.flush();
  pending.commit();
}

bool is_valid_tensor_name(const std::string& name) {
  const auto dump = [&](Json::error_handler_t on_bad_bytes) { return Json(name).dump(-1, ' ', false, on_bad_bytes); };
  return dump(Json::error_handler_t::ignore) == dump(Json::error_handler_t::replace);
}

}  // namespace tutti::io
