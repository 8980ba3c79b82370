#include "io/import/import.h"

#include <algorithm>

#include "io/files/same_file.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

// The only kind of file in an input folder that is no input.
bool is_earlier_import(const std::string& path) { return !Precedent::format_of(path).empty(); }

[[noreturn]] void reject_as_input(const std::string& output, const std::string& input) {
  reject("--out '{}' would replace one of the inputs, '{}'; name a new file", output, input);
}

std::string prepare_output(const ImportOptions& options, const std::vector<std::string>& inputs) {
  const fs::path output = options.output;
  if (!output.has_filename()) reject("--out '{}' names no file; give one, such as train.h5", options.output);
  if (std::error_code absent; fs::exists(fs::symlink_status(output, absent))) {
    if (!fs::is_regular_file(output, absent)) {
      reject("--out '{}' is a folder, a device or a broken link; name a new file", options.output);
    }
    if (same_file(output, options.like)) reject_as_input(options.output, options.like);
    for (const std::string& input : inputs) {
      if (same_file(output, input)) reject_as_input(options.output, input);
      if (lies_in(output, input) && !is_earlier_import(output)) {
        reject("--out '{}' would replace a file among the inputs in '{}'; name a new file", options.output, input);
      }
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
  if (path.filename() == writer_.temporary_path().filename()) return same_file(path, writer_.temporary_path());
  if (!options_.overwrite || !same_file(path, options_.output)) return false;
  if (!is_earlier_import(options_.output)) reject_as_input(options_.output, path);
  return true;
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
