#pragma once

#include <cstddef>

// `size` is that of an element. What is left over after the last whole element, or the last eight, was not shuffled.
namespace tutti::io {

void undo_shuffle(const std::byte* planes, std::size_t bytes, std::size_t size, std::byte* elements);
void undo_bitshuffle(const std::byte* planes, std::size_t bytes, std::size_t size, std::byte* elements);

}  // namespace tutti::io
