#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace tutti {

// Something that the user can correct: a run file, data, weights or a flag. Ends the program with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

// For everything that is not the input's fault.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw std::runtime_error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace tutti
