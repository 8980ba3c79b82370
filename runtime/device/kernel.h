#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace tutti {

// The device addresses of a node's tensors; null for an absent one. They are the same on every step.
struct Operands {
  std::vector<const std::byte*> inputs;
  std::vector<std::byte*> outputs;
  std::byte* workspace = nullptr;

  template <class T>
  [[nodiscard]] const T* in(std::size_t index) const {
    return reinterpret_cast<const T*>(inputs[index]);
  }
  template <class T>
  [[nodiscard]] T* out(std::size_t index) const {
    return reinterpret_cast<T*>(outputs[index]);
  }
};

// One node, prepared for its shapes. Running it puts its work on its queue, and allocates nothing.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Scratch memory, with any contents on entry.
  [[nodiscard]] virtual std::size_t workspace_bytes() const { return 0; }

  // Why this kernel is a general and slow one, as in "im2col, since oneDNN has no fp64". Empty if it is not.
  [[nodiscard]] virtual std::string_view slow_path() const { return {}; }

  virtual void run(const Operands& operands) = 0;
};

}  // namespace tutti
