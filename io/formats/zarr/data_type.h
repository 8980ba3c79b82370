#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/formats/arrays/stored_array.h"
#include "io/formats/zarr/json.h"

namespace tutti::io::zarr {

// Valid metadata that asks for what Tutti lacks. It ends a sentence that starts with the array.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A type, or one member of a structured one.
struct Leaf {
  std::string member;            // with dots if it is nested
  std::string name;              // as the metadata spells it
  std::optional<Scalar> scalar;  // none if it is neither a real number nor text
  ZarrLayout::Text text = ZarrLayout::Text::as_stored;
  std::string time_units;  // CF's, for NumPy's datetime64 and timedelta64
  std::int64_t offset = 0;
  Shape shape;
};

struct DataType {
  std::vector<Leaf> leaves;
  std::int64_t bytes = 0;

  [[nodiscard]] bool is_structured() const { return !leaves.front().member.empty(); }
};

// Of either version. Version 3 leaves the byte order to a codec.
DataType data_type_from(const Json& type, bool is_big_endian);

// One record, or the letters of a counted text. Zeros if there is no fill value.
std::string fill_from(const Json& fill, const DataType& type);

}  // namespace tutti::io::zarr
