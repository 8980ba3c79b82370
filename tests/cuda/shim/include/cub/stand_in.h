#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <vector>

// The two CUB calls that Tutti makes, as CUB documents them.
// NOLINTBEGIN(readability-identifier-naming)
namespace cub {

// Answers a query for the size of the temporary storage, or else queues work that spoils all of that storage.
template <class Work>
cudaError_t with_storage(void* storage, std::size_t& bytes, int count, cudaStream_t stream, Work work) {
  const std::size_t needed = 100 + 5 * static_cast<std::size_t>(count);
  if (storage == nullptr) bytes = needed;
  if (bytes < needed) return cudaErrorInvalidConfiguration;
  if (storage == nullptr) return cudaSuccess;
  stream->enqueue([=] {
    std::memset(storage, 0x7f, needed);
    work();
  });
  return cudaSuccess;
}

struct DeviceRadixSort {
  template <class Key, class Value>
  static cudaError_t SortPairs(void* storage, std::size_t& bytes, const Key* keys, Key* sorted_keys,
                               const Value* values, Value* sorted_values, int count, int first_bit, int end_bit,
                               cudaStream_t stream) {
    return with_storage(storage, bytes, count, stream, [=] {
      std::vector<int> order(count);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [=](int i) { return keys[i] % (std::uint64_t{1} << end_bit) >> first_bit; });
      for (int i = 0; i < count; ++i) {
        sorted_keys[i] = keys[order[i]];
        sorted_values[i] = values[order[i]];
      }
    });
  }
};

struct DeviceSelect {
  template <class T>
  static cudaError_t Unique(void* storage, std::size_t& bytes, const T* values, T* kept, T* number, int count,
                            cudaStream_t stream) {
    return with_storage(storage, bytes, count, stream,
                        [=] { *number = static_cast<T>(std::unique_copy(values, values + count, kept) - kept); });
  }
};

}  // namespace cub
// NOLINTEND(readability-identifier-naming)
