#pragma once

#include <cuda_runtime_api.h>

#include <functional>

// Two ways to repeat `launches`, which puts kernels on `stream` and on streams that it forks and joins. Both throw if a
// launch fails.
namespace tutti::cuda {

std::function<void()> as_graph(cudaStream_t stream, const std::function<void()>& launches);
std::function<void()> as_plain_launches(std::function<void()> launches);

}  // namespace tutti::cuda
