#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/formats/arrays/array_file.h"
#include "io/formats/arrays/calendar.h"

// Small arrays that are read whole: coordinates, times, ids and weights. Values come in C's order.
namespace tutti::io {

// Unpacked, with NaN for what is missing. Rejects text.
std::vector<double> read_numbers(const StoredArray& array);

// Empty where missing. Also an enum's names. Rejects other numbers.
std::vector<std::string> read_texts(const StoredArray& array);

// The numbers as they are stored, of `record.scalar`'s kind and size, but side by side and in the host's byte order.
// Only so do 64-bit ids keep all their digits. Rejects text.
std::vector<std::byte> read_stored_numbers(const StoredArray& array);

struct Times {
  static constexpr Instant kMissing = std::numeric_limits<Instant>::min();

  Calendar calendar = Calendar::standard;
  std::vector<Instant> instants;
};

// Nothing unless it holds dates: numbers with CF's `units`, NumPy's datetime64, or texts that are all dates.
std::optional<Times> read_times(ArrayFile& file, const StoredArray& array);

// The name of the array with one time for each place along an axis: the axis's own coordinates if they are dates, else
// dates along it that the attribute `coordinates` lists, else its own coordinates, which are then plain numbers,
// else dates of its length beside it, under a usual name.
std::optional<std::string> find_time_coordinate(ArrayFile& file, const StoredArray& array, std::size_t axis);

// The names of all that xarray takes for the array's coordinates: those of its axes, and then those that the attribute
// `coordinates` lists, such as two-dimensional latitudes.
std::vector<std::string> find_coordinates(ArrayFile& file, const StoredArray& array);

}  // namespace tutti::io
