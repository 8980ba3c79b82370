#include <cuda_runtime_api.h>

#include <chrono>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "tests/cuda/stand_in/libraries/gpu.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUevent_st {
  std::optional<std::chrono::steady_clock::time_point> time;
  std::vector<std::function<void()>>* captured = nullptr;  // the graph that it was last recorded in
};

struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

namespace tutti::stand_in {
namespace {

thread_local std::unique_ptr<CUgraph_st> capture;
thread_local bool capture_is_spoilt = false;
thread_local std::set<CUstream_st*> forked;  // the streams that events have drawn into the capture
thread_local std::set<const void*> stalled;  // streams and events

}  // namespace

bool spoils_capture() {
  if (capture) capture_is_spoilt = true;
  return capture != nullptr;
}

bool waits_for_gpu() {
  require(stalled.empty(), "nothing waits without a deadline while a collective hangs");
  return spoils_capture();
}

void stall(const CUstream_st* stream) { stalled.insert(stream); }
void end_stall() { stalled.clear(); }

}  // namespace tutti::stand_in

using namespace tutti::stand_in;

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  return waits_for_gpu() ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  stalled.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
  return stalled.contains(stream) ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (capture && event->captured == &capture->work) {
    stream->captured = event->captured;
    forked.insert(stream);
    return cudaSuccess;
  }
  if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
  if (stalled.contains(event)) stalled.insert(stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  stalled.erase(event);
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->captured = stream->captured;
  if (stream->captured != nullptr) return cudaSuccess;
  if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
  event->time = std::chrono::steady_clock::now();
  stalled.erase(event);
  if (stalled.contains(stream)) stalled.insert(event);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
  return stalled.contains(event) ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  require(!stalled.contains(event), "nothing waits without a deadline for an event behind a collective that hangs");
  return cudaEventQuery(event);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->time || !end->time) return cudaErrorInvalidResourceHandle;
  if (stalled.contains(start) || stalled.contains(end)) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (capture) return cudaErrorIllegalState;
  capture = std::make_unique<CUgraph_st>();
  capture_is_spoilt = false;
  stream->captured = &capture->work;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (stream->captured == nullptr) return cudaErrorIllegalState;
  stream->captured = nullptr;
  for (CUstream_st* other : std::exchange(forked, {})) other->captured = nullptr;
  if (capture_is_spoilt) capture.reset();
  *graph = capture.release();
  return capture_is_spoilt ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* runnable, cudaGraph_t graph, unsigned long long /*flags*/) {
  *runnable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) {
  delete runnable;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  for (const auto& work : runnable->work) stream->enqueue(work);
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
