#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>
#include <vector>

#include "tests/cuda/stand_in/libraries/gpu.h"

namespace tutti::stand_in {

// What a descriptor of cuDNN's graph API points to.
struct Descriptor {
  cudnnBackendDescriptorType_t type;
  cudnnBackendDescriptor_t real = nullptr;  // its twin in the real library, for the kinds that need no GPU
  std::map<cudnnBackendAttributeName_t, std::vector<std::byte>> attributes;
  bool is_finished = false;

  template <class T>
  [[nodiscard]] std::vector<T> list(cudnnBackendAttributeName_t name) const {
    require(attributes.contains(name), "a descriptor has the attributes that its kind needs");
    const std::vector<std::byte>& bytes = attributes.at(name);
    std::vector<T> values(bytes.size() / sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a pointer
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }
  template <class T>
  [[nodiscard]] T get(cudnnBackendAttributeName_t name) const {
    return list<T>(name).at(0);
  }
  [[nodiscard]] const Descriptor& part(cudnnBackendAttributeName_t name) const { return *get<Descriptor*>(name); }
};

// Runs a graph's operations one by one, on tensors of four axes. `addresses` is by a tensor's id.
void interpret(const Descriptor& graph, const std::map<std::int64_t, void*>& addresses, double error_factor);

}  // namespace tutti::stand_in
