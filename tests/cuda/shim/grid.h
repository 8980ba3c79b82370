#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "tests/cuda/host_stream.h"

// Runs a CUDA grid on the host, a block at a time. The order of blocks, warps and lanes changes from launch to launch,
// and a warp runs as far ahead of the others as barriers allow, so that a missing barrier gives a wrong result.
namespace tutti::shim {

struct Extent {
  unsigned x, y, z;

  constexpr Extent(unsigned x = 1, unsigned y = 1, unsigned z = 1) noexcept : x(x), y(y), z(z) {}
  [[nodiscard]] constexpr std::size_t count() const { return std::size_t{x} * y * z; }
};

struct Grid {
  Extent blocks, threads;
  std::size_t shared_bytes;

  // By the limits of every GPU from sm_70 on.
  [[nodiscard]] bool is_valid() const;
};

// When it runs, it throws std::logic_error if only some threads reach a barrier or a shuffle.
void enqueue(const CUstream_st& stream, const Grid& grid, std::function<void()> thread);

// Makes the orders of the launches to come a function of the seed.
void seed_order(std::uint64_t seed);

// The rest is for the running thread.

extern Extent threadIdx, blockIdx, blockDim, gridDim;

struct SourceLine {
  const char* file;
  int line;

  bool operator==(const SourceLine&) const = default;
};

void wait_at_barrier(SourceLine barrier);

int own_lane();

// Gives the bits that another lane brought. Only whole warps can shuffle.
std::uint64_t shuffle(unsigned mask, std::uint64_t bits, int lane);

}  // namespace tutti::shim
