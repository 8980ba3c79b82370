#pragma once

#include <memory>
#include <type_traits>

#include "runtime/cuda/status.h"

namespace tutti::cuda {

template <auto Destroy>
struct Destroyer {
  // The status is dropped: after a fault every call fails, and the fault itself has been reported.
  template <class Pointer>
  void operator()(Pointer pointer) const {
    Destroy(pointer);
  }
};

// Owns one of the opaque pointers that NVIDIA's libraries hand out.
template <class Pointer, auto Destroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<Destroy>>;

// Calls `create(&pointer, arguments...)`.
template <class Owner, class Create, class... Arguments>
Owner create_handle(const char* action, Create create, Arguments... arguments) {
  typename Owner::pointer pointer = nullptr;
  check(create(&pointer, arguments...), action);
  return Owner(pointer);
}

}  // namespace tutti::cuda
