#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "tests/cuda/shim/include/cuda_runtime.h"

namespace tutti::cuda {
extern __shared__ unsigned char block_memory[];  // NOLINT(modernize-avoid-c-arrays)
}  // namespace tutti::cuda

namespace tutti::test {
namespace {

constexpr unsigned kThreads = 96;
constexpr unsigned kAllLanes = 0xffffffffU;

template <class... Parameters, class... Arguments>
cudaError_t launch(dim3 blocks, dim3 threads, void (*kernel)(Parameters...), Arguments... arguments) {
  CUstream_st stream;
  const cudaLaunchConfig_t config{blocks, threads, kThreads * sizeof(float), &stream};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

float* shared_floats() { return reinterpret_cast<float*>(cuda::block_memory); }

__global__ void count_visits(int* visits, int step) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  atomicAdd(&visits[(block * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x], step);
}

__global__ void reverse(float* values, bool with_barrier) {
  float* own = values + std::size_t{blockIdx.x} * kThreads;
  shared_floats()[threadIdx.x] = own[threadIdx.x];
  if (with_barrier) __syncthreads();
  own[threadIdx.x] = shared_floats()[kThreads - 1 - threadIdx.x];
}

__global__ void sum_warps(double* sums) {
  double sum = threadIdx.x;
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  sums[threadIdx.x] = sum;
}

__global__ void skip_barrier() {
  if (threadIdx.x != 40) __syncthreads();
}

__global__ void split_barrier() {
  if (threadIdx.x < 32) __syncthreads();
  if (threadIdx.x >= 32) __syncthreads();
}

__global__ void skip_shuffle() {
  if (threadIdx.x != 40) __shfl_sync(kAllLanes, 1, 0);
}

std::vector<float> reversed_blocks(bool with_barrier) {
  std::vector<float> values(std::size_t{2} * kThreads);
  std::iota(values.begin(), values.end(), 0.0F);
  launch(2, kThreads, reverse, values.data(), with_barrier);
  return values;
}

TEST_SUITE_BEGIN("launch shim");

TEST_CASE("each thread of a grid runs once") {
  std::vector<int> visits(std::size_t{2} * 3 * 2 * 7 * 5);
  CHECK(launch({2, 3, 2}, {7, 5}, count_visits, visits.data(), 1) == cudaSuccess);
  CHECK(std::ranges::count(visits, 1) == std::ssize(visits));
}

TEST_CASE("a barrier orders shared memory, and without it each block reads poison") {
  const std::vector<float> ordered = reversed_blocks(true);
  CHECK(std::is_sorted(ordered.rbegin(), ordered.rbegin() + kThreads));
  CHECK(ordered.front() == kThreads - 1);
  CHECK(ordered.back() == kThreads);
  CHECK(std::ranges::count_if(reversed_blocks(false), [](float value) { return std::isnan(value); }) == kThreads);
}

TEST_CASE("shuffles stay within a warp") {
  std::vector<double> sums(kThreads);
  launch(1, kThreads, sum_warps, sums.data());
  for (unsigned thread = 0; thread < kThreads; ++thread) {
    const unsigned warp = thread / 32;
    CHECK(sums[thread] == 496 + 1024 * warp);
  }
}

TEST_CASE("a barrier or a shuffle that only some threads reach fails, and later launches work") {
  for (const auto kernel : {skip_barrier, split_barrier, skip_shuffle}) {
    CHECK_THROWS_AS(launch(1, kThreads, kernel), std::logic_error);
    CHECK(reversed_blocks(true).back() == kThreads);
  }
}

TEST_CASE("a grid that a GPU would refuse is refused") {
  CHECK(launch(0, 32, skip_barrier) == cudaErrorInvalidConfiguration);
  CHECK(launch({1, 65536}, 32, skip_barrier) == cudaErrorInvalidConfiguration);
  CHECK(launch(1, 1025, skip_barrier) == cudaErrorInvalidConfiguration);
}

TEST_CASE("a captured launch waits for its replay, and keeps its arguments") {
  std::vector<std::function<void()>> graph;
  CUstream_st stream{&graph};
  const cudaLaunchConfig_t config{1, 1, 0, &stream};
  int visits = 0;
  for (int step = 1; step <= 2; ++step) cudaLaunchKernelEx(&config, count_visits, &visits, step);
  CHECK(visits == 0);
  for (const auto& work : graph) work();
  CHECK(visits == 3);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
