#pragma once

#include <cstdint>

// All that a transfer computes. It is apart so that the simulation of a large job can put times in its place.
namespace tutti {

// For float and double, and between float and bf16.
template <class From, class To>
void copy_values(const From* from, To* to, std::int64_t count);

template <class From, class To>
void add_values(const From* from, To* to, std::int64_t count);

}  // namespace tutti
