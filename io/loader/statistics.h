#pragma once

#include <string>
#include <vector>

#include "io/loader/split.h"

// What takes a pass over a split's values. Collective: the ranks share the pass, and any number gives the same bits.
namespace tutti::io {

inline constexpr std::size_t kMostClassNames = 100'000;
inline constexpr std::int64_t kMostMeasuredChannels = 200'000;

// For each channel, over the values that are not missing. A constant channel gets a deviation of 1.
struct Moments {
  std::vector<double> mean;
  std::vector<double> deviation;
};

Moments measure_moments(const Split& split, std::size_t field, Communicator& communicator);

// An enum's names by value, then texts in natural order. Rows that are held out count too.
std::vector<std::string> find_class_names(const Split& split, std::size_t field, Communicator& communicator);

}  // namespace tutti::io
