#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/formats/arrays/attributes.h"
#include "io/formats/arrays/outline.h"
#include "io/formats/arrays/stored_array.h"
#include "runtime/base/range.h"

namespace tutti::io {

// Whole rows of a virtual dataset's source. Without `rows`, all of the source is one row.
struct VirtualPiece {
  std::string path;
  std::string name;
  std::optional<Range> rows;
};

// The names, shapes and attributes in a file of any format. open_array_file() gives one, and an ArrayReader reads the
// values. Names are paths from the root, with or without a first slash. For one thread at a time; it needs no lock.
class ArrayFile {
 public:
  enum class Kind : std::uint8_t { none, group, array, other };

  explicit ArrayFile(std::string path) : path_(std::move(path)) {}
  virtual ~ArrayFile() = default;
  ArrayFile(const ArrayFile&) = delete;
  ArrayFile& operator=(const ArrayFile&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }

  // A broken link is none, and a netCDF dimension without a variable is other.
  virtual Kind kind_of(const std::string& name) = 0;

  // What a group holds, in no order, without the group's own path.
  virtual std::vector<std::string> names_in(const std::string& group) = 0;

  // Of an array or a group.
  virtual Attributes attributes(const std::string& name) = 0;

  // Rejects a missing array, with the names that the file has, and one that cannot be read as numbers or text. Unless
  // it `holds_one_sample`, its only axis counts samples, and never letters.
  virtual StoredArray describe(const std::string& name, const std::string& member, bool holds_one_sample) = 0;
  StoredArray describe(const std::string& name) { return describe(name, {}, false); }

  // Also of what is `other` because it is a netCDF dimension. Without members for anything else that is no array.
  virtual Outline outline(const std::string& name) = 0;

  // Equal for all links to one group.
  virtual std::uint64_t identity_of_group(const std::string& /*name*/) { return 0; }

  // Ends a sentence that starts with a name which its group lists, but which is of no kind.
  virtual std::string why_none(const std::string& /*name*/) { return "is a broken link"; }

  // The groups whose paths match a pattern such as "runs/*", in no order. What is broken stays in, so that it is an
  // error rather than a lost sample.
  std::vector<std::string> find_groups(const std::string& pattern);

  // The array `wanted` in the group of the array `name`, or in the nearest group above it.
  std::optional<std::string> find_near(std::string name, const std::string& wanted);

  // The array that holds the coordinates along an axis, if there is one.
  virtual std::optional<std::string> scale_of(const StoredArray& array, std::size_t axis);

  // Whether some of it was never written, and has no chosen fill. This goes through all its chunks.
  virtual bool has_holes(const std::string& /*name*/) { return false; }

  // In order, if a virtual dataset does nothing but join its sources along `axis`. They can then be read without it.
  virtual std::optional<std::vector<VirtualPiece>> pieces_along(const StoredArray& /*array*/, std::size_t /*axis*/) {
    return std::nullopt;
  }

 protected:
  [[nodiscard]] std::string label_of(const std::string& name) const {
    return "'" + path_ + "', dataset '" + name + "'";
  }
  [[noreturn]] void reject_missing(const std::string& name);

 private:
  std::string path_;
};

}  // namespace tutti::io
