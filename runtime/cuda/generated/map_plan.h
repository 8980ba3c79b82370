#pragma once

#include <vector>

#include "runtime/device/kernel_table.h"
#include "runtime/ops/map.h"

namespace tutti::cuda {

// A Map as far as its generated kernel goes, which leaves the rest of y alone.
struct MapProblem {
  ops::Map map;
  std::vector<DType> inputs;
  DType output = DType::f32;
  bool accumulates = false;
};

MapProblem problem_of(const NodeTypes& types);

// How the threads share a Map. generated/map_kernel.cuh has the terms.
struct MapPlan {
  // A digit of a tile's number, which moves `step` places along an axis.
  struct Digit {
    std::size_t axis;
    std::int64_t length, step;
  };

  // A tile's rows run along the innermost axis. Its columns run along one where a transposed input has its neighbours.
  std::int64_t wide = 1, tall = 1;
  std::size_t wide_axis = 0, tall_axis = 0;
  std::vector<Digit> output_digits, term_digits;  // the fastest first
  std::int64_t outputs = 1, terms = 1;
  std::int64_t batch = 1;

  bool reduces;
  bool lanes_adjoin = false;  // the innermost axis is reduced
  std::int64_t lanes = 1, parts = 1;

  std::int64_t blocks = 1;

  // A reduction with few outputs is cut into parts, until it has about `wanted_blocks`.
  MapPlan(const MapProblem& problem, std::int64_t wanted_blocks);

 private:
  void choose_tile(const MapProblem& problem);
  void number_tiles(const ops::Map& map);
  void share_terms(std::int64_t wanted_blocks);
};

}  // namespace tutti::cuda
