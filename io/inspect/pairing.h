#pragma once

#include <optional>

#include "io/inspect/catalog.h"

namespace tutti::io {

// A variable as the input or the target.
struct Role {
  const DatasetEntry* dataset;
  const VariableEntry* variable;
  std::optional<std::size_t> sample_axis;  // none if all of it is one sample

  [[nodiscard]] Shape sample_shape() const;

  // Whether samples differ in their length along the first axis and nothing else, and so are lists to be padded.
  [[nodiscard]] bool is_list() const;

  // Whether its name has one of the words: x_train and trainX both have "x".
  [[nodiscard]] bool is_called(std::initializer_list<std::string_view> words) const;
};

struct Pairing {
  Role input;
  std::optional<Role> target;
  std::vector<Role> channels;  // if the input is one of a table's columns or of a grid's variables, all of them
};

// Such as "time", "valid_time", "date" or "t-coordinate".
bool is_name_of_time(std::string_view name);

bool is_usable(const DatasetEntry& dataset, const VariableEntry& variable);
bool is_called_target(const Role& role);

// The likeliest input and target, going by names, shapes and values.
std::optional<Pairing> find_pairing(const Catalog& catalog);

}  // namespace tutti::io
