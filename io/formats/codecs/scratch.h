#pragma once

#include <cstddef>
#include <memory>

namespace tutti::io {

// Memory that only grows, and takes no pages until it is written.
class Scratch {
 public:
  // Forgets the content if it must grow.
  std::byte* reserve(std::size_t bytes) {
    if (bytes > bytes_) {
      memory_.reset();
      bytes_ = 0;
      memory_.reset(static_cast<std::byte*>(::operator new(bytes)));
      bytes_ = bytes;
    }
    return data();
  }
  [[nodiscard]] std::byte* data() const { return memory_.get(); }

 private:
  struct Deleter {
    void operator()(std::byte* memory) const { ::operator delete(memory); }
  };

  std::unique_ptr<std::byte, Deleter> memory_;
  std::size_t bytes_ = 0;
};

}  // namespace tutti::io
