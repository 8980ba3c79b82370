#include <cudnn.h>

#include "tests/cuda/stand_in/libraries/convolution.h"
#include "tests/cuda/stand_in/libraries/gpu.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace tutti::stand_in {
namespace {

struct Algorithm {
  bool is_listed_as_working;
  bool works;
  cudnnDeterminism_t determinism;
  std::size_t workspace_bytes;
};

// Every pass has these, best first. The first three are there to be passed over.
constexpr std::array kAlgorithms{
    Algorithm{false, false, CUDNN_DETERMINISTIC, 0}, Algorithm{true, true, CUDNN_DETERMINISTIC, std::size_t{2} << 30U},
    Algorithm{true, false, CUDNN_DETERMINISTIC, 0}, Algorithm{true, true, CUDNN_NON_DETERMINISTIC, 3000},
    Algorithm{true, true, CUDNN_DETERMINISTIC, 0}};

template <class Entry>
cudnnStatus_t rank(const Convolution& convolution, int wanted, int* count, Entry* entries) {
  *count = 0;
  for (const cudnnMathType_t math : {CUDNN_DEFAULT_MATH, convolution.math()}) {
    for (std::size_t id = 0; id < kAlgorithms.size() && *count < wanted; ++id) {
      const Algorithm& algorithm = kAlgorithms.at(id);
      const bool works = algorithm.is_listed_as_working && convolution.is_supported();
      entries[(*count)++] = {static_cast<decltype(Entry::algo)>(id),
                             works ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
                             static_cast<float>(id),
                             algorithm.workspace_bytes,
                             algorithm.determinism,
                             math,
                             {}};
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

template <class Entry>
cudnnStatus_t find(const Convolution& convolution, int wanted, int* count, Entry* entries, const void* workspace,
                   std::size_t bytes) {
  if (waits_for_gpu()) return CUDNN_STATUS_EXECUTION_FAILED;
  require(bytes == 0 || is_device_memory(workspace, bytes), "the workspace for timing lies in device memory");
  return rank(convolution, wanted, count, entries);
}

cudnnStatus_t workspace_of(int id, std::size_t* bytes) {
  *bytes = kAlgorithms.at(id).workspace_bytes;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t launch(cudnnHandle_t handle, const Convolution& convolution, Result result,
                     const std::array<const void*, 3>& inputs, int id, void* workspace, std::size_t bytes,
                     const void* alpha, const void* beta, void* output) {
  if (!convolution.is_supported() || !kAlgorithms.at(id).works) return CUDNN_STATUS_NOT_SUPPORTED;
  require(bytes >= kAlgorithms.at(id).workspace_bytes, "the workspace is large enough for the algorithm");
  require(handle->stream != nullptr, "cuDNN is given a stream");
  const DType dtype = convolution.dtype();
  handle->stream->enqueue([=, times = read_scale(alpha, dtype), kept = read_scale(beta, dtype)] {
    use_workspace(workspace, bytes);
    convolution.compute(result, inputs, times, kept, output);
  });
  return CUDNN_STATUS_SUCCESS;
}

using Image = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Window = cudnnConvolutionDescriptor_t;

}  // namespace
}  // namespace tutti::stand_in

using namespace tutti::stand_in;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  waits_for_gpu();
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, Image x, Filter weight, Window window, Image y,
                                                     int wanted, int* count, cudnnConvolutionFwdAlgoPerf_t* entries) {
  return rank({x, weight, window, y}, wanted, count, entries);
}

cudnnStatus_t cudnnFindConvolutionForwardAlgorithmEx(cudnnHandle_t, Image x, const void*, Filter weight, const void*,
                                                     Window window, Image y, void*, int wanted, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* entries, void* workspace,
                                                     std::size_t bytes) {
  return find({x, weight, window, y}, wanted, count, entries, workspace, bytes);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, Image, Filter, Window, Image,
                                                      cudnnConvolutionFwdAlgo_t id, std::size_t* bytes) {
  return workspace_of(id, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Image x, const void* first,
                                      Filter weight, const void* second, Window window, cudnnConvolutionFwdAlgo_t id,
                                      void* workspace, std::size_t bytes, const void* beta, Image y, void* output) {
  return launch(handle, {x, weight, window, y}, Result::y, {first, second, nullptr}, id, workspace, bytes, alpha, beta,
                output);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, Filter weight, Image y, Window window, Image x,
                                                          int wanted, int* count,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* entries) {
  return rank({x, weight, window, y}, wanted, count, entries);
}

cudnnStatus_t cudnnFindConvolutionBackwardDataAlgorithmEx(cudnnHandle_t, Filter weight, const void*, Image y,
                                                          const void*, Window window, Image x, void*, int wanted,
                                                          int* count, cudnnConvolutionBwdDataAlgoPerf_t* entries,
                                                          void* workspace, std::size_t bytes) {
  return find({x, weight, window, y}, wanted, count, entries, workspace, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, Filter, Image, Window, Image,
                                                           cudnnConvolutionBwdDataAlgo_t id, std::size_t* bytes) {
  return workspace_of(id, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter weight, const void* first,
                                           Image y, const void* second, Window window, cudnnConvolutionBwdDataAlgo_t id,
                                           void* workspace, std::size_t bytes, const void* beta, Image x,
                                           void* output) {
  return launch(handle, {x, weight, window, y}, Result::x, {nullptr, first, second}, id, workspace, bytes, alpha, beta,
                output);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, Image x, Image y, Window window,
                                                            Filter weight, int wanted, int* count,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* entries) {
  return rank({x, weight, window, y}, wanted, count, entries);
}

cudnnStatus_t cudnnFindConvolutionBackwardFilterAlgorithmEx(cudnnHandle_t, Image x, const void*, Image y, const void*,
                                                            Window window, Filter weight, void*, int wanted, int* count,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* entries,
                                                            void* workspace, std::size_t bytes) {
  return find({x, weight, window, y}, wanted, count, entries, workspace, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, Image, Image, Window, Filter,
                                                             cudnnConvolutionBwdFilterAlgo_t id, std::size_t* bytes) {
  return workspace_of(id, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Image x, const void* first,
                                             Image y, const void* second, Window window,
                                             cudnnConvolutionBwdFilterAlgo_t id, void* workspace, std::size_t bytes,
                                             const void* beta, Filter weight, void* output) {
  return launch(handle, {x, weight, window, y}, Result::weight, {first, nullptr, second}, id, workspace, bytes, alpha,
                beta, output);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
