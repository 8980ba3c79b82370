#include "io/import/import.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent);
}

std::string prepare_output(const ImportOptions& options, const std::vector<std::string>& inputs) {
  const fs::path output = options.output;
  if (!output.has_filename()) reject("--out '{}' names no file; give one, such as train.h5", options.output);
  if (std::error_code absent; fs::exists(fs::symlink_status(output, absent))) {
    const auto is_output = [&](const std::string& input) { return same_file(input, output); };
    if (!fs::is_regular_file(output, absent) || std::ranges::any_of(inputs, is_output) || is_output(options.like)) {
      reject("--out '{}' is a folder, a device, a broken link or one of the inputs; name a new file", options.output);
    }
    if (!options.overwrite) reject("'{}' exists. Name another file, or replace it with --overwrite", options.output);
  }
  if (output.has_parent_path()) create_folder(output.parent_path());
  return output;
}

}  // namespace

Import::Import(const std::string& format, const ImportOptions& options, const std::vector<std::string>& inputs,
               ImportListener& listener)
    : options_(options),
      listener_(listener),
      like_(options.like.empty() ? std::nullopt : std::optional<Precedent>(std::in_place, options.like, format)),
      writer_(prepare_output(options, inputs)),
      on_signal_(writer_.temporary_path()) {
  writer_.set_attribute(Precedent::kFormatAttribute, format);
}

fs::path Import::folder() const { return fs::absolute(options_.output).parent_path(); }

bool Import::is_output(const fs::path& path) const {
  return path.filename().string().starts_with(fs::path(options_.output).filename().string()) &&
         (same_file(path, options_.output) || same_file(path, writer_.temporary_path()));
}

hdf5::Writer::Stream& Import::add_dataset(const std::string& name, const Shape& sample, StoredType type) {
  return writer_.add_stream(name, sample, type, options_.compress);
}

std::vector<std::string> Import::finish() {
  writer_.commit(options_.overwrite);
  std::vector<std::string> lines;
  for (const hdf5::Writer::Stream& stream : writer_.streams()) {
    lines.push_back(fmt::format("{}: wrote dataset '{}' of shape {}, {}", options_.output, stream.name(),
                                to_string(stream.shape()), stream.type().name()));
  }
  lines.insert(lines.end(), summary_.begin(), summary_.end());
  return lines;
}

}  // namespace tutti::io
