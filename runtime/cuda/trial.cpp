#include "runtime/cuda/trial.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/workspace.h"
#include "runtime/math/finite.h"

namespace tutti::cuda {
namespace {

class Timer {
 public:
  Timer(const Libraries& libraries, const KernelRequest& request)
      : queue_(queue_of(request.node)),
        stream_(request.stream),
        uses_graphs_(libraries.uses_graphs()),
        begin_(libraries.queues().make_event()),
        end_(libraries.queues().make_event()) {}

  // A short kernel is repeated in a graph, or the host's time to launch it would be all that shows.
  double seconds_for(const std::function<void()>& launch) {
    constexpr double kLongSeconds = 5e-4;
    constexpr int kRepeats = 4;
    if (const double once = time(launch); once > kLongSeconds || !uses_graphs_) return std::min(once, time(launch));
    const auto repeated = as_graph(stream_, [&] {
      for (int i = 0; i < kRepeats; ++i) launch();
    });
    return std::min({time(repeated), time(repeated), time(repeated)}) / kRepeats;
  }

 private:
  double time(const std::function<void()>& launch) {
    begin_->record(queue_);
    launch();
    end_->record(queue_);
    end_->wait();
    return end_->seconds_since(*begin_);
  }

  Queue queue_;
  cudaStream_t stream_;
  bool uses_graphs_;
  std::unique_ptr<Event> begin_, end_;
};

bool gives_nan(Queues& queues, const KernelRequest& request, Kernel& kernel, const Operands& operands) {
  auto* x = const_cast<std::byte*>(operands.inputs[0]);
  queues.fill(x, 0xff, request.input(0).bytes());  // NaN in every format
  kernel.run(operands);
  alignas(double) std::array<std::byte, sizeof(double)> first{};
  const DType dtype = request.output(0).dtype;
  request.device.download(first.data(), operands.outputs[0], size_of(dtype));
  queues.fill(x, 0, request.input(0).bytes());
  return !math::all_finite(first, dtype);
}

}  // namespace

std::optional<Trial> make_trial(Memory& memory, const NodeTypes& types, std::size_t workspace_bytes) {
  const auto room_for = [&](TensorId id) {
    return id == kNoTensor ? 0 : round_up(types.graph.type(id).bytes(), kLibraryAlignment);
  };
  std::size_t bytes = workspace_bytes;
  for (const TensorId id : types.node.inputs) bytes += room_for(id);
  for (const TensorId id : types.node.outputs) bytes += room_for(id);

  Trial trial{memory.borrow(bytes), {}};
  if (!trial.memory) return std::nullopt;
  std::byte* next = trial.memory.get();
  const auto place = [&](TensorId id) { return id == kNoTensor ? nullptr : std::exchange(next, next + room_for(id)); };
  for (const TensorId id : types.node.inputs) trial.operands.inputs.push_back(place(id));
  for (const TensorId id : types.node.outputs) trial.operands.outputs.push_back(place(id));
  trial.operands.workspace = next;
  return trial;
}

KernelPointer best_of(Libraries& libraries, const KernelRequest& request, std::vector<KernelPointer> candidates,
                      bool passes_nan) {
  if (candidates.empty()) return nullptr;
  std::size_t workspace_bytes = 0;
  for (const KernelPointer& each : candidates) workspace_bytes = std::max(workspace_bytes, each->workspace_bytes());
  const std::optional<Trial> trial = make_trial(libraries.memory(), request, workspace_bytes);
  if (!trial) return std::move(candidates.front());  // the plan is about to be refused

  Timer timer(libraries, request);
  KernelPointer best;
  double least = std::numeric_limits<double>::infinity();
  for (KernelPointer& candidate : candidates) {
    const auto launch = [&] { candidate->run(trial->operands); };
    try {
      launch();
      if (passes_nan && !gives_nan(libraries.queues(), request, *candidate, trial->operands)) continue;
      if (libraries.deterministic() || candidates.size() == 1) return std::move(candidate);
      const double seconds = timer.seconds_for(launch);
      if (seconds >= least) continue;
      least = seconds;
      best = std::move(candidate);
    } catch (const std::runtime_error&) {
      forget_last_error();
      libraries.queues().drain();  // throws if it was a fault on the GPU, and not a refusal
    }
  }
  return best;
}

}  // namespace tutti::cuda
