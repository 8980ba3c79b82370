#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/cuda/kernel_table.h"

namespace tutti::cuda {

// Sorts a list of ids on CUB: rising, equal ones in their own order, and kNoRow last.
class IdSort {
 public:
  struct Sorted {
    const std::int32_t* ids;
    const std::int32_t* places;  // in the list
  };

  IdSort(const KernelRequest& request, std::int64_t count, std::int64_t rows);

  [[nodiscard]] std::size_t workspace_bytes() const { return 3 * list_bytes() + library_bytes_; }

  // The results lie in the workspace.
  Sorted sort(const std::int32_t* ids, std::byte* workspace) const;

  // In the same order, each once. Their number, with kNoRow among them, goes to device memory.
  const std::int32_t* distinct(const std::int32_t* ids, std::int32_t* number, std::byte* workspace) const;

 private:
  [[nodiscard]] std::size_t list_bytes() const;

  CUstream_st* stream_;
  unsigned blocks_;
  int count_;
  int bits_;
  std::size_t library_bytes_ = 0;
};

}  // namespace tutti::cuda
