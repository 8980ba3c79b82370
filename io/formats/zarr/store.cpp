#include "io/formats/zarr/store.h"

#include <algorithm>

#include "io/files/lookup.h"
#include "io/files/unicode.h"
#include "io/formats/arrays/plain_file.h"
#include "io/formats/zarr/metadata.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io::zarr {
namespace {

namespace fs = std::filesystem;

// Turns whatever is wrong with some metadata into a message that starts with `label`.
template <class Read>
auto checked(const std::string& label, Read read) {
  std::string cause;
  try {
    return read();
  } catch (const Unsupported& error) {
    reject("{} {}", label, error.what());
  } catch (const Unreadable& error) {
    cause = error.what();
  } catch (const Json::exception& error) {
    cause = error.what();
    cause.erase(0, cause.find("] ") + 2);  // the library's number for it
  }
  reject("{} has damaged Zarr metadata ({}). Copy the store again", label, printable(cause));
}

const Leaf& leaf_of(const DataType& type, const StoredArray& array) {
  const auto leaf = std::ranges::find(type.leaves, array.member, &Leaf::member);
  if (leaf != type.leaves.end()) return *leaf;
  if (!type.is_structured()) reject("{} has no member '{}'. Correct or remove 'field'", array.label(), array.member);
  std::vector<std::string> names(type.leaves.size());
  std::ranges::transform(type.leaves, names.begin(), &Leaf::member);
  reject("{} has a compound type{}. Choose one of its members with 'field': {}", array.label(),
         array.member.empty() ? "" : fmt::format(" in which '{}' names no values", array.member), join(names));
}

// Several releases of zarr-python 2 state no separator, or the wrong one, and all chunks would then seem left out.
char separator_in_use(const fs::path& folder, char stated) {
  char found = stated;
  std::error_code failure;
  for (fs::directory_iterator each(folder, failure); each != fs::directory_iterator(); each.increment(failure)) {
    const std::string name = each->path().filename();
    if (name.starts_with('.') || name.find_first_not_of("0123456789.") != std::string::npos) continue;
    found = name.find('.') == std::string::npos ? '/' : '.';
    if (found == stated) break;
  }
  return found;
}

// Then a file server's clock is ahead, and its times cannot tell what was written after the start.
bool is_from_the_future(const fs::path& folder) {
  std::error_code absent;
  return fs::last_write_time(folder, absent) > fs::file_time_type::clock::now();
}

class Store : public ArrayFile {
 public:
  explicit Store(const std::string& path) : ArrayFile(path) {}

  // Any folder but an array's is a group, so that one that has lost its metadata is an error rather than passed over.
  Kind kind_of(const std::string& name) override {
    const fs::path folder = folder_of(name);
    if (std::error_code absent; !fs::is_directory(folder, absent)) return Kind::none;
    if (!is_there(folder / "zarr.json")) return is_there(folder / ".zarray") ? Kind::array : Kind::group;
    try {
      return entry(read_json(folder / "zarr.json").value_or(Json()), "node_type") == "group" ? Kind::group
                                                                                             : Kind::array;
    } catch (const std::exception&) {
      return Kind::array;  // describe() says what is wrong with it
    }
  }

  std::vector<std::string> names_in(const std::string& group) override {
    std::vector<std::string> names;
    if (kind_of(group) != Kind::group) return names;
    for (const fs::path& child : entries_of(folder_of(group))) {
      std::error_code absent;
      const std::string name = child.filename();
      if (!name.starts_with('.') && !fs::is_regular_file(child, absent)) names.push_back(name);
    }
    return names;
  }

  Attributes attributes(const std::string& name) override {
    if (kind_of(name) != Kind::group) return metadata_of(name).attributes;
    return checked(fmt::format("'{}', group '{}'", path(), name), [&] {
      if (const auto group = read_json(folder_of(name) / "zarr.json"))
        return attributes_from(entry(*group, "attributes"));
      return attributes_from(read_json(folder_of(name) / ".zattrs").value_or(Json()));
    });
  }

  StoredArray describe(const std::string& name, const std::string& member, bool holds_one_sample) override {
    Metadata metadata = metadata_of(name);
    StoredArray array;
    array.file = path();
    array.name = name;
    array.member = member;
    if (!metadata.lacking.empty()) {
      reject("{} uses the codec {} in a way that Tutti cannot decode. Store it with Blosc, zstd or gzip", array.label(),
             excerpt(metadata.lacking));
    }
    const Leaf& leaf = leaf_of(metadata.type, array);
    if (!leaf.scalar) {
      reject("{} holds neither real numbers nor text, but {}; store it with an integer or floating-point type",
             array.label(), excerpt(leaf.name));
    }
    array.identity = identity_of(folder_of(name).c_str(), {});
    array.access = StoredArray::Access::zarr;
    array.shape = array.extent = metadata.shape;
    array.inner_shape = leaf.shape;
    array.chunk = metadata.chunk;
    array.record = {*leaf.scalar, metadata.type.bytes, leaf.offset};
    check_shape(array);
    check_chunk(array, array.record.bytes);
    array.filters = std::move(metadata.filters);
    array.zarr = std::move(metadata.layout);
    if (array.zarr.key_prefix.empty() && array.shape.size() > 1) {
      array.zarr.separator = separator_in_use(folder_of(name), array.zarr.separator);
    }
    using Clock = std::chrono::system_clock;
    const bool is_clock_ahead = is_from_the_future(path()) || is_from_the_future(folder_of(name));
    array.zarr.described_at = is_clock_ahead ? Clock::time_point::max() : Clock::now();
    array.zarr.folder = folder_of(name) / "";
    array.zarr.text = leaf.text;
    array.dimensions = metadata.dimensions;
    array.packing = packing_of(metadata.attributes, array.record.scalar, false, array.label());
    // What was netCDF's `char` stays so.
    if (leaf.scalar->is_text() && metadata.type.bytes == 1 && !array.dimensions.empty()) {
      spell_last_axis(array, holds_one_sample);
    }
    return array;
  }

  Outline outline(const std::string& name) override {
    const Metadata metadata = metadata_of(name);
    Outline outline{metadata.shape, "chunks " + to_string(metadata.chunk), {}, {}};
    if (!metadata.layout.shard.empty()) outline.layout += " in shards " + to_string(metadata.layout.shard);
    for (const std::string& codec : metadata.codecs) {
      outline.filters.push_back(codec + (codec == metadata.lacking ? " (MISSING)" : ""));
    }
    for (const Leaf& leaf : metadata.type.leaves) {
      const std::string type = leaf.scalar && leaf.time_units.empty() ? leaf.scalar->name() : leaf.name;
      outline.members.push_back({leaf.member, type, leaf.shape, leaf.scalar.has_value()});
    }
    return outline;
  }

  std::uint64_t identity_of_group(const std::string& name) override { return identity_of(folder_of(name).c_str(), {}); }

 private:
  [[nodiscard]] fs::path folder_of(const std::string& name) const {
    return fs::path(path()) / fs::path(name).relative_path();
  }

  Metadata metadata_of(const std::string& name) {
    const fs::path folder = folder_of(name);
    if (const Kind kind = kind_of(name); kind != Kind::array) {
      if (kind_of("/") == Kind::array) {
        reject("'{}' has no dataset '{}': it is a single Zarr array. Write dataset: /", path(), name);
      }
      if (kind == Kind::group && !is_there(folder / ".zgroup") && !is_there(folder / "zarr.json")) {
        reject("{} has no Zarr metadata: neither .zarray nor zarr.json. Copy the store again, with its hidden files",
               label_of(name));
      }
      reject_missing(name);
    }
    return checked(label_of(name), [&] {
      if (const std::optional<Json> array = read_json(folder / "zarr.json")) return metadata_of_version_3(*array);
      return metadata_of_version_2(read_json(folder / ".zarray").value_or(Json()),
                                   read_json(folder / ".zattrs").value_or(Json()));
    });
  }
};

}  // namespace

std::unique_ptr<ArrayFile> open_arrays(const std::string& path) {
  const auto has = [&](const char* name) { return is_there(fs::path(path) / name); };
  if (!has("zarr.json") && !has(".zgroup") && !has(".zarray")) {
    reject(
        "the data file '{}' is a folder, and not a Zarr store: it has no zarr.json, .zgroup or .zarray. To take the "
        "files in it, write a pattern such as '{}'",
        path, (fs::path(path) / "*.h5").string());
  }
  return std::make_unique<Store>(path);
}

}  // namespace tutti::io::zarr
