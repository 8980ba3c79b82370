#pragma once

#include <optional>
#include <vector>

#include "io/loader/split.h"

namespace tutti {

// Where the inputs hold what a model could copy instead of predicting a target.
struct LastState {
  struct Place {
    std::int32_t input = -1;  // none
    std::uint32_t index = 0;
  };

  std::vector<Place> places;  // for each value of the target; empty if there is no such state
  bool is_earlier_step = false;
};

// The latest earlier step of each of the target's variables. Without steps, the only input of the target's shape.
LastState find_last_state(const io::Split& split, std::size_t target);

}  // namespace tutti
