#include "io/import/arrays/import_arrays.h"

#include <algorithm>
#include <list>

#include "io/files/unicode.h"
#include "io/import/arrays/array_reader.h"
#include "io/import/arrays/zip_archive.h"
#include "io/import/import.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostArrays = 1000;

// All headers are read before any values, so that a bad one is found at once.
struct Array {
  std::string name;
  std::unique_ptr<ByteSource> source;
  ArrayHeader header;
};

void copy_arrays(Import& import, const std::vector<Array>& arrays) {
  for (const Array& array : arrays) {
    auto& stream = import.add_dataset(array.name, axes_from(array.header.shape, 1), array.header.type);
    const std::string stage = "writing " + excerpt(array.name);
    read_array(*array.source, array.header, import.folder(), [&](std::span<const std::byte> values, double done) {
      stream.append_bytes(values);
      import.progress(stage, done);
    });
  }
}

std::string without_endings(std::string name) {
  for (const std::string_view ending : {".gz", ".npy"}) {
    if (lower_case(name).ends_with(ending)) name.erase(name.size() - ending.size());
  }
  return name;
}

// Gathers the arrays of .npy and .npz files.
class NumpyFiles {
 public:
  NumpyFiles(Import& import, const NumpyImport& request) : import_(import), wanted_(request.arrays) {
    for (const std::string& path : request.paths) {
      if (!ZipArchive::is_archive(path)) {
        const std::string name = without_endings(fs::path(path).filename());
        if (is_wanted(name)) add(name, std::make_unique<InputFile>(path, "NumPy file"), false);
        continue;
      }
      const ZipArchive& archive = archives_.emplace_back(path);
      for (std::size_t i = 0; i < archive.names().size(); ++i) {
        const std::string& member = archive.names()[i];
        if (member.ends_with('/') || member.starts_with("__MACOSX/")) continue;
        if (!member.ends_with(".npy")) {
          import.note(fmt::format("left out {} of '{}', which is not an array", excerpt(member), path));
        } else if (is_wanted(without_endings(member))) {
          add(without_endings(member), archive.open(i), wanted_.empty());
        }
      }
    }
    for (const std::string& name : wanted_) {
      if (std::ranges::count(seen_, name) == 0) reject("--array {}: the arrays are {}", excerpt(name), some_of(seen_));
    }
    if (arrays_.empty()) reject("{}: no array with samples was found", some_of(request.paths));
  }

  [[nodiscard]] const std::vector<Array>& arrays() const { return arrays_; }

 private:
  bool is_wanted(const std::string& name) {
    seen_.push_back(name);
    return wanted_.empty() || std::ranges::count(wanted_, name) > 0;
  }

  void add(const std::string& name, std::unique_ptr<ByteSource> source, bool is_optional) {
    ArrayHeader header;
    try {
      header = read_npy_header(*source);
    } catch (const InputError& error) {
      reject("{}{}", error.what(), is_optional ? ". Or choose the other arrays with --array" : "");
    }
    if (is_optional && (header.shape.empty() || std::ranges::count(header.shape, 0) > 0)) {
      import_.note(fmt::format("left out {}, which has no samples", source->label()));
      return;
    }
    check_array(*source, header);
    const std::string path = "/" + name + "/";
    if (path.find("//") != std::string::npos || path.find("/./") != std::string::npos) {
      reject("{} has a name that HDF5 cannot give to a dataset. Rename it", source->label());
    }
    for (const Array& other : arrays_) {
      if (path.starts_with("/" + other.name + "/") || other.name.starts_with(name + "/")) {
        reject("{} and {} both need the name {}. Rename one, or import them into two files", other.source->label(),
               source->label(), excerpt(std::min(name, other.name)));
      }
    }
    if (arrays_.size() == kMostArrays) {
      reject("{} passes the limit of 1,000 arrays. If each is one sample, join them with np.stack", source->label());
    }
    arrays_.push_back({name, std::move(source), std::move(header)});
  }

  Import& import_;
  std::vector<std::string> wanted_;
  std::vector<std::string> seen_;
  std::list<ZipArchive> archives_;
  std::vector<Array> arrays_;
};

}  // namespace

void convert(Import& import, const IdxImport& request) {
  std::vector<Array> arrays;
  const auto add = [&](const std::string& name, const std::string& path) {
    auto source = std::make_unique<InputFile>(path, "IDX file");
    ArrayHeader header = read_idx_header(*source);
    check_array(*source, header);
    arrays.push_back({name, std::move(source), std::move(header)});
  };
  add("images", request.images);
  if (!request.labels.empty()) add("labels", request.labels);
  if (arrays.back().header.shape[0] != arrays[0].header.shape[0]) {
    reject("'{}' has {} samples, but '{}' has {}. Give files of the same split", request.images,
           arrays[0].header.shape[0], request.labels, arrays.back().header.shape[0]);
  }
  copy_arrays(import, arrays);
}

void convert(Import& import, const NumpyImport& request) {
  const NumpyFiles files(import, request);
  copy_arrays(import, files.arrays());
}

}  // namespace tutti::io
