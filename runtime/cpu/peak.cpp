#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/base/stopwatch.h"
#include "runtime/cpu/multiply_add.h"
#include "runtime/cpu/peak.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/linear.h"

namespace tutti {
namespace {

constexpr double kSecondsEach = 0.1;
constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

// Other processes and a cold start only ever slow a trial down.
double shortest(const std::function<double()>& trial, double seconds) {
  constexpr int kFewestTrials = 3;
  double best = std::numeric_limits<double>::infinity();
  const Stopwatch watch;
  for (int done = 0; done < kFewestTrials || watch.seconds() < seconds; ++done) best = std::min(best, trial());
  return best;
}

// The only node of a graph, on zeros.
class LoneKernel {
 public:
  LoneKernel(Device& device, const Graph& graph)
      : kernel_(device.prepare(graph, graph.nodes().front())), begin_(device.make_event()), end_(device.make_event()) {
    for (std::size_t id = 0; id < graph.tensor_count(); ++id) {
      memory_.push_back(device.allocate(graph.type(static_cast<TensorId>(id)).bytes()));
    }
    const Node& node = graph.nodes().front();
    for (const TensorId id : node.inputs) operands_.inputs.push_back(id == kNoTensor ? nullptr : memory_[id].get());
    operands_.outputs = {memory_[node.outputs[0]].get()};
    operands_.workspace = memory_.emplace_back(device.allocate(kernel_->workspace_bytes())).get();
  }

  double seconds() {
    begin_->record(Queue::compute);
    kernel_->run(operands_);
    end_->record(Queue::compute);
    end_->wait();
    return end_->seconds_since(*begin_);
  }

 private:
  std::vector<DeviceMemory> memory_;
  std::unique_ptr<Kernel> kernel_;
  std::unique_ptr<Event> begin_, end_;
  Operands operands_;
};

double host_flops(DType precision) {
  constexpr std::int64_t kRounds = 500'000;  // about a millisecond
  double flops = 0;
  const auto trial = [&] {
    const Stopwatch watch;
    flops = cpu::multiply_add(precision, kRounds);
    return watch.seconds();
  };
  const double seconds = shortest(trial, kSecondsEach);
  return flops / seconds;
}

// Square products, ever larger until one fills the device for a while.
double product_flops(Device& device, DType precision) {
  constexpr std::int64_t kLargestSide = 8192;
  constexpr double kLongEnough = 0.005;
  double best = Peak().flops;
  for (std::int64_t side = 128; side <= kLargestSide; side *= 2) {
    const TensorType square{{side, side}, precision};
    if (4 * square.bytes() > device.memory_budget()) break;
    Graph graph;
    const TensorId x = graph.add_tensor(square);
    graph.apply(make_op<ops::Linear>(), {x, graph.add_tensor(square), kNoTensor}, square);
    LoneKernel product(device, graph);
    const double seconds = shortest([&] { return product.seconds(); }, kSecondsEach / 5);
    best = std::fmax(best, graph.flops() / seconds);
    if (seconds > kLongEnough) break;
  }
  return best;
}

// x += y, on arrays that are too large for the caches.
double bandwidth(Communicator& communicator, Device& device) {
  const std::size_t sharers = device.traits().is_host ? communicator.place().local_ranks : 1;
  constexpr std::size_t kLeast = 16 * kMebibyte;
  const std::size_t bytes = std::min(std::max(256 * kMebibyte / sharers, kLeast), device.memory_budget() / 8);
  const TensorType type{{static_cast<std::int64_t>(bytes / sizeof(float))}};
  Graph graph;
  const TensorId x = graph.add_tensor(type);
  graph.add_node(make_op<ops::Sum>(), {x, graph.add_tensor(type)}, {x});
  std::unique_ptr<LoneKernel> sum;
  together(communicator, [&] {
    if (bytes >= kLeast) sum = std::make_unique<LoneKernel>(device, graph);
  });

  // The ranks of a node share its memory bus, so they start each trial together.
  constexpr int kTrials = 5;
  double best = Peak().bytes;
  for (int trial = 0; trial < kTrials; ++trial) {
    together(communicator, [&] {
      if (sum) best = std::fmax(best, 3 * static_cast<double>(type.bytes()) / sum->seconds());
    });
  }
  return best;
}

}  // namespace

Peak measure_peak(Communicator& communicator, Device& device, DType precision) {
  Peak peak{.bytes = bandwidth(communicator, device)};
  together(communicator,
           [&] { peak.flops = device.traits().is_host ? host_flops(precision) : product_flops(device, precision); });
  return peak;
}

}  // namespace tutti
