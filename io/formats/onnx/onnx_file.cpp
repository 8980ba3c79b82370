#include "io/formats/onnx/onnx_file.h"

#include <dlfcn.h>

#include <span>

#include "io/files/file.h"
#include "runtime/base/error.h"
#include "runtime/base/range.h"
#include "runtime/exec/module_loader.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostInlineBytes = 2'000'000'000;  // leaves the graph 147 MB below protobuf's 2^31

EncodeOnnx load_encoder() {
  const std::string path = module_path("libtutti_onnx.so");
  if (std::error_code error; !fs::exists(path, error)) {
    reject("there is no ONNX module at '{}'. Build Tutti where ONNX and protobuf are installed (libonnx-dev)", path);
  }
  // Never closed: protobuf cannot be unloaded.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, kEncodeOnnx);
  if (entry == nullptr) reject("the ONNX module cannot be loaded: {}. Install ONNX and protobuf", dlerror());
  return reinterpret_cast<EncodeOnnx>(entry);
}

void require_free(const fs::path& path, bool overwrite) {
  std::error_code error;
  if (!fs::exists(path, error)) return;
  if (!fs::is_regular_file(path, error)) reject("'{}' is a folder or a device; name a file", path.string());
  if (!overwrite) reject("'{}' exists already. Name another file, or replace it with --overwrite", path.string());
}

std::span<const std::byte> bytes_of(const OnnxConstant& constant) {
  return std::visit([](const auto& values) { return std::as_bytes(std::span(values)); }, constant.values);
}

// Small constants stay in the model, where shape inference reads them.
void write_data_file(const fs::path& path, OnnxModel& model) {
  constexpr std::size_t kPage = 4096;  // so that a runtime can map them
  io::OutputFile file(path);
  std::size_t offset = 0;
  for (OnnxConstant& constant : model.constants) {
    const std::span<const std::byte> bytes = bytes_of(constant);
    if (bytes.size() < kPage) continue;
    constant.offset = offset;
    offset += round_up(bytes.size(), kPage);
    file.write(bytes.data(), bytes.size());
    file.write(std::string(round_up(bytes.size(), kPage) - bytes.size(), '\0'));
  }
  file.flush();
}

}  // namespace

OnnxFile::OnnxFile(fs::path path, bool overwrite)
    : path_(std::move(path)), overwrite_(overwrite), encode_(load_encoder()) {
  if (!path_.has_filename()) reject("'{}' is no file's name; give one, as in --onnx model.onnx", path_.string());
  require_free(path_, overwrite_);
}

std::optional<fs::path> OnnxFile::write(OnnxModel model) const {
  std::size_t total = 0;
  for (const OnnxConstant& constant : model.constants) total += bytes_of(constant).size();
  const fs::path data_path = path_.string() + ".data";
  std::optional<io::PendingFile> data;
  std::optional<io::RemoveOnSignal> doomed;
  if (total > kMostInlineBytes) {
    require_free(data_path, overwrite_);
    doomed.emplace(data.emplace(data_path).path());
    write_data_file(data->path(), model);
    model.data_file = data_path.filename();
  }
  std::string bytes;
  if (!encode_(TUTTI_VERSION, model, bytes)) {
    reject("the ONNX module is not that of Tutti " TUTTI_VERSION ". Build both again");
  }
  io::PendingFile pending(path_);
  if (!data) doomed.emplace(pending.path());
  io::OutputFile file(pending.path());
  file.write(bytes);
  file.flush();
  if (data) {
    if (overwrite_) fs::remove(path_);  // an older model must never meet the new weights
    data->commit(overwrite_);
  }
  pending.commit(overwrite_);
  return data ? std::optional(data_path) : std::nullopt;
}

}  // namespace tutti
