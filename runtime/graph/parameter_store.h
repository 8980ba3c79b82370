#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/graph/tensor.h"

namespace tutti {

// Uniform in centre +- radius, plus a normal term.
struct Initial {
  double centre = 0;
  double radius = 0;
  double deviation = 0;
  std::int64_t zero_row = -1;  // an index on the first axis
};

struct ParameterRole {
  bool is_bias = false;
  bool is_norm = false;
  bool is_statistic = false;
};

// How a weights file holds a tensor, where that is not as floats of the tensor's shape.
struct SavedForm {
  std::string dtype;  // in safetensors' words
  bool is_scalar = false;
  bool is_left_out = false;  // a buffer that is not persistent
};

// A parameter, a sparse table or a running statistic.
struct StateTensor {
  std::string name;
  TensorType type;
  Place place;
  Initial initial;
  ParameterRole role;
  SavedForm saved{};  // NOLINT(readability-redundant-member-init): lets an initialiser leave it out
};

// What a model keeps from step to step. Tensors lie in the order of the layers, so backward finishes their gradients
// from the end of the region towards its start. The gaps between them hold zeros.
class ParameterStore {
 public:
  // Finds the tensor of this name, or adds it at the end of its region.
  const StateTensor& declare(StateTensor tensor);

  // Of a captured model. It has the initial values, and weights files list the aliases too, as a state_dict does.
  std::string model_file;

  // A tied tensor's second name, under which a weights file may hold it too, or instead.
  void add_alias(const std::string& alias, const std::string& name) { aliases_[alias] = name; }

  [[nodiscard]] const std::map<std::string, std::string>& aliases() const { return aliases_; }
  [[nodiscard]] const std::vector<StateTensor>& tensors() const { return tensors_; }
  [[nodiscard]] bool contains(const std::string& name) const { return index_.contains(name); }
  [[nodiscard]] std::size_t parameter_bytes() const { return parameter_bytes_; }
  [[nodiscard]] std::size_t statistic_bytes() const { return statistic_bytes_; }
  [[nodiscard]] std::size_t table_bytes() const { return table_bytes_; }
  [[nodiscard]] std::size_t frozen_bytes() const { return frozen_bytes_; }
  [[nodiscard]] std::int64_t parameter_count() const;  // with the frozen ones
  [[nodiscard]] std::int64_t frozen_count() const;

 private:
  std::size_t& bytes_of(Region region);

  std::vector<StateTensor> tensors_;
  std::map<std::string, std::size_t> index_;
  std::map<std::string, std::string> aliases_;
  std::size_t parameter_bytes_ = 0;
  std::size_t statistic_bytes_ = 0;
  std::size_t table_bytes_ = 0;
  std::size_t frozen_bytes_ = 0;
};

}  // namespace tutti
