#include "runtime/cuda/capture.h"

#include "runtime/cuda/handle.h"

namespace tutti::cuda {
namespace {

using CapturedGraph = Handle<cudaGraph_t, cudaGraphDestroy>;
using RunnableGraph = Handle<cudaGraphExec_t, cudaGraphExecDestroy>;

void launch_checked(const std::function<void()>& launches) {
  forget_last_error();
  launches();
  check(cudaGetLastError(), "launch a kernel");
}

CapturedGraph record(cudaStream_t stream, const std::function<void()>& launches) {
  // In the global mode, a call from one of NCCL's threads would spoil the capture.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
  std::exception_ptr error;
  try {
    launch_checked(launches);
  } catch (const std::exception&) {
    error = std::current_exception();  // the stream is unusable until the capture ends
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &graph);
  CapturedGraph owner(graph);
  if (error) std::rethrow_exception(error);
  check(status, "end a capture");
  return owner;
}

}  // namespace

std::function<void()> as_graph(cudaStream_t stream, const std::function<void()>& launches) {
  try {
    const CapturedGraph captured = record(stream, launches);
    const std::shared_ptr graph = create_handle<RunnableGraph>("instantiate a graph", cudaGraphInstantiateWithFlags,
                                                               captured.get(), cudaGraphInstantiateFlagUseNodePriority);
    return [graph, stream] { check(cudaGraphLaunch(graph.get(), stream), "launch a graph"); };
  } catch (const std::exception& error) {
    fail("the step cannot be captured as a CUDA graph ({}); `gpu.graphs: false` runs without one", error.what());
  }
}

std::function<void()> as_plain_launches(std::function<void()> launches) {
  return [launches = std::move(launches)] { launch_checked(launches); };
}

}  // namespace tutti::cuda
