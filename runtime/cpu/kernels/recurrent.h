#pragma once

#include <utility>

#include "runtime/cpu/bf16_units.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/packed_gemm.h"
#include "runtime/cpu/threads.h"
#include "runtime/ops/recurrent.h"

// What the two passes over a sequence share. Each packs the weight once. A turn multiplies by it, and then applies the
// gates to sums that are still in the cache.
namespace tutti::cpu::recurrent {

// Parts of add_recurrent_kernels.
void add_gradient_kernels(KernelTable& table);
void add_last_step_kernels(KernelTable& table);

// A row for each sample, in the workspace.
template <class T>
struct Rows {
  T* data;
  std::int64_t stride;

  T* operator[](std::int64_t sample) const { return data + sample * stride; }
};

// Hands out the workspace. Without one, it only measures.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::byte* workspace) : start_(reinterpret_cast<T*>(workspace)) {}

  T* values(std::int64_t count) {
    const std::int64_t offset = std::exchange(used_, used_ + round_up(count, kLine));
    return start_ == nullptr ? nullptr : start_ + offset;
  }

  // An odd number of lines spreads the rows over the cache's sets.
  Rows<T> rows(std::int64_t count, std::int64_t length) {
    const std::int64_t stride = round_up(length, kLine) | kLine;
    return {values(count * stride), stride};
  }

  [[nodiscard]] std::size_t bytes() const { return static_cast<std::size_t>(used_) * sizeof(T); }

 private:
  static constexpr std::int64_t kLine = kAlignment / sizeof(T);

  T* start_;
  std::int64_t used_ = 0;
};

// The part of each turn that one thread takes.
struct Share {
  Range samples, units;
};

template <class T>
void clear(Rows<T> rows, Share share) {
  for (std::int64_t sample = share.samples.begin; sample < share.samples.end; ++sample) {
    std::fill_n(rows[sample] + share.units.begin, share.units.size(), T(0));
  }
}

// Unrolled, so that the loop around it vectorises.
template <class Cell, class Body>
void for_each_gate(Body body) {
#pragma GCC unroll 4
  for (int gate = 0; gate < Cell::kGates; ++gate) body(gate);
}

// body(unit) in vector lanes. The rows of one step lie far apart, and are too short for the CPU to see them coming, so
// this fetches the next sample's meanwhile: those with a value for each gate of a unit, and those with one.
template <class Cell, class T, std::size_t kWide, std::size_t kNarrow, class Body>
void for_each_unit(Range own, std::int64_t units, const std::array<const T*, kWide>& wide,
                   const std::array<const T*, kNarrow>& narrow, Body body) {
  constexpr std::int64_t kLine = kAlignment / sizeof(T);
  for (std::int64_t first = own.begin; first < own.end; first += 2 * kLine) {
    const std::int64_t end = std::min(first + 2 * kLine, own.end);
    for (std::int64_t unit = first; unit < end; unit += kLine) {
      for (const T* row : wide) {
        for (int gate = 0; gate < Cell::kGates; ++gate) __builtin_prefetch(row + gate * units + unit);
      }
      for (const T* row : narrow) __builtin_prefetch(row + unit);
    }
    for_lanes(first, end, body);
  }
}

// Threads that split the samples never wait for each other, but each reads all of the weight in every turn. With few
// samples they split the units, and meet after each turn.
template <class T, class Pass>
void take_turns(const ops::RecurrenceSizes& size, const Pass& pass) {
  constexpr std::int64_t kLeastSamples = 4;
  constexpr std::int64_t kSamplesThatHideTheWeight = 12;
  constexpr std::int64_t kLeastWorkToMeet = std::int64_t{1} << 15;
  const std::int64_t threads = thread_count();
  const std::int64_t grain = packed_grain<T>();
  const Range samples{0, size.samples};
  parallel_ranges(size.units, grain, [&](Range units, int /*part*/) { pass.start({samples, units}); });
  if (size.samples < threads * kSamplesThatHideTheWeight &&
      size.samples * size.units * size.units >= kLeastWorkToMeet &&
      ceil_div(size.units, grain) >= std::min(threads, ceil_div(size.samples, kLeastSamples))) {
    for (std::int64_t turn = 0; turn < size.steps; ++turn) {
      parallel_ranges(size.units, grain, [&](Range units, int /*part*/) { pass.take(turn, {samples, units}); });
    }
    return;
  }
  parallel_ranges(size.samples, kLeastSamples, [&](Range own, int /*part*/) {
    for (std::int64_t turn = 0; turn < size.steps; ++turn) pass.take(turn, {own, {0, size.units}});
  });
}

template <class T, class Pass, class... Settings>
KernelPointer pass_kernel(const ops::RecurrenceSizes& size, Settings... settings) {
  Scratch<T> measure(nullptr);
  [[maybe_unused]] const Pass measured(size, measure, settings...);
  const auto run = [=](const Operands& operands) {
    Scratch<T> scratch(operands.workspace);
    Pass(size, scratch, settings...).run(operands);
  };
  return make_kernel(run, measure.bytes());
}

}  // namespace tutti::cpu::recurrent
