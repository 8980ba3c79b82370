#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/formats/reader/coordinates.h"

namespace tutti::predict {

// Coordinates, dates or ids, with all their digits.
struct Labels {
  enum class Kind : std::uint8_t { integer, unsigned_integer, single, real, text, time };

  Kind kind = Kind::integer;
  io::Calendar calendar = io::Calendar::standard;
  std::vector<std::int64_t> integers;  // or instants
  std::vector<double> reals;
  std::vector<std::string> texts;

  static Labels of(std::vector<std::int64_t> integers);
  static Labels of(std::vector<std::string> texts);
  static Labels read(io::ArrayFile& file, const io::StoredArray& array);

  [[nodiscard]] bool holds_reals() const { return kind == Kind::single || kind == Kind::real; }
  [[nodiscard]] std::int64_t size() const { return std::ssize(integers) + std::ssize(reals) + std::ssize(texts); }
  [[nodiscard]] Labels take(std::span<const std::int64_t> indices) const;
  // False if they are of kinds that do not go together.
  bool append(Labels more);
  void make_real();

  // Empty if it is missing.
  [[nodiscard]] std::string text(std::int64_t index) const;
  [[nodiscard]] bool same_as(const Labels& other) const;
};

// Keeps the last file open.
class OpenFile {
 public:
  io::ArrayFile& operator()(const std::string& path);

 private:
  std::unique_ptr<io::ArrayFile> file_;
};

using TextAttributes = std::map<std::string, std::string>;

// Those that still hold for a copy of the array's values.
TextAttributes attributes_to_copy(io::ArrayFile& file, const std::string& name);

// netCDF's names of the axes, or else those of HDF5's dimension scales. None if no axis has one.
std::vector<std::string> dimensions_of(io::ArrayFile& file, const io::StoredArray& array);

struct LabelArray {
  std::string name;
  std::vector<std::string> dimensions;  // an empty name is yet to be made up
  Shape shape;
  Labels values;
  TextAttributes attributes;
};

// The places, in a dense array of this shape, of every combination of one pick from each axis.
std::vector<std::int64_t> flat_indices(const Shape& shape, const std::vector<Shape>& picks);

// 0, 1, 2 and so on.
Shape first_numbers(std::int64_t count);

// Without the groups that it lies in.
std::string last_name(const std::string& path);

}  // namespace tutti::predict
