#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "runtime/base/dtype.h"
#include "runtime/base/shape.h"

namespace tutti {

// Shapes are always PyTorch's. In memory, channels_last puts axis 1 innermost.
enum class Layout : std::uint8_t { row_major, channels_last };

struct TensorType {
  Shape shape;
  DType dtype = DType::f32;
  Layout layout = Layout::row_major;

  [[nodiscard]] std::int64_t count() const { return element_count(shape); }
  [[nodiscard]] std::size_t bytes() const { return static_cast<std::size_t>(count()) * size_of(dtype); }

  [[nodiscard]] TensorType with(Layout other) const { return {shape, dtype, other}; }
  [[nodiscard]] TensorType with(DType other) const { return {shape, other, layout}; }

  // A row-major type in the dtype of weights and statistics beside this one.
  [[nodiscard]] TensorType master(Shape other) const { return {std::move(other), master_dtype(dtype)}; }

  // Where the value with this row-major index lies in memory.
  [[nodiscard]] std::int64_t memory_index(std::int64_t index) const;

  bool operator==(const TensorType&) const = default;
};

// "fp32[8, 3, 32, 32] channels_last"
std::string to_string(const TensorType& type);

// The blocks of memory that a replica's programs share. Only the arena is planned; the rest outlives a step.
enum class Region : std::uint8_t {
  arena,
  workspace,
  parameters,
  gradients,
  moments,
  statistics,
  exchange,
  tables,  // sparse embedding tables, which have no gradient of their own size
  table_moments,
  touched,  // what a period's steps have done to the tables
  frozen,   // parameters and tables that are not trained
  sync,     // what a way of averaging keeps between averages, and the loss scale
};
inline constexpr std::size_t kRegionCount = 12;

// Every tensor starts on a cache line.
inline constexpr std::size_t kAlignment = 64;

struct Place {
  Region region = Region::arena;
  std::size_t offset = 0;
};

using TensorId = int;
inline constexpr TensorId kNoTensor = -1;  // an optional operand that is absent

struct Tensor {
  TensorType type;
  Place place;
  TensorId gradient = kNoTensor;  // set for parameters, whose gradients have a fixed place
};

}  // namespace tutti
