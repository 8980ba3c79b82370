#pragma once

#include <functional>
#include <utility>
#include <vector>

// A CUDA stream on the host: work runs at once, unless a graph is being captured.
struct CUstream_st {  // NOLINT(readability-identifier-naming): the toolkit's name
  std::vector<std::function<void()>>* captured = nullptr;

  void enqueue(std::function<void()> work) const {
    if (captured == nullptr) {
      work();
    } else {
      captured->push_back(std::move(work));
    }
  }
};
