#include <bit>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>

#include "runtime/cuda/kernels/id_sort.h"
#include "runtime/cuda/kernels/launch.cuh"

namespace tutti::cuda {
namespace {

// Unsigned, kNoRow's low bits are above every id, so the sort can skip the high ones.
using Key = std::uint32_t;

__global__ void number_places(std::int32_t* places, int count) {
  for (std::int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) places[i] = static_cast<std::int32_t>(i);
}

}  // namespace

IdSort::IdSort(const KernelRequest& request, std::int64_t count, std::int64_t rows)
    : stream_(request.stream),
      blocks_(launch_for(request, count).grid.x),
      count_(static_cast<int>(count)),
      bits_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(rows)))) {
  // Without memory, CUB only says how much it needs.
  Key* const keys = nullptr;
  std::int32_t* const numbers = nullptr;
  std::size_t for_sort = 0;
  std::size_t for_distinct = 0;
  check_launch(
      cub::DeviceRadixSort::SortPairs(nullptr, for_sort, keys, keys, numbers, numbers, count_, 0, bits_, stream_));
  check_launch(cub::DeviceSelect::Unique(nullptr, for_distinct, static_cast<const std::int32_t*>(numbers), numbers,
                                         numbers, count_, stream_));
  library_bytes_ = round_up(std::max(for_sort, for_distinct), kAlignment);
}

std::size_t IdSort::list_bytes() const { return round_up(count_ * sizeof(Key), kAlignment); }

IdSort::Sorted IdSort::sort(const std::int32_t* ids, std::byte* workspace) const {
  const auto list = [&](int index) { return reinterpret_cast<std::int32_t*>(workspace + index * list_bytes()); };
  Launch{stream_, dim3(blocks_)}(number_places, list(2), count_);
  std::size_t bytes = library_bytes_;
  check_launch(cub::DeviceRadixSort::SortPairs(list(3), bytes, reinterpret_cast<const Key*>(ids),
                                               reinterpret_cast<Key*>(list(0)), list(2), list(1), count_, 0, bits_,
                                               stream_));
  return {list(0), list(1)};
}

const std::int32_t* IdSort::distinct(const std::int32_t* ids, std::int32_t* number, std::byte* workspace) const {
  const Sorted sorted = sort(ids, workspace);
  auto* kept = reinterpret_cast<std::int32_t*>(workspace + 2 * list_bytes());
  std::size_t bytes = library_bytes_;
  check_launch(
      cub::DeviceSelect::Unique(workspace + 3 * list_bytes(), bytes, sorted.ids, kept, number, count_, stream_));
  return kept;
}

}  // namespace tutti::cuda
