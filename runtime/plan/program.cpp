#include "runtime/plan/program.h"

#include <algorithm>

#include "runtime/base/stopwatch.h"

namespace tutti {

Program::Program(const Graph& graph, const ArenaPlan& plan, Device& device) : device_(&device), places_(plan.places) {
  for (const Node& node : graph.nodes()) {
    if (!node.op->is_view()) launches_.push_back({node, device.prepare(graph, node), {}, node.op->communicates()});
  }
}

std::size_t Program::workspace_bytes() const {
  std::size_t bytes = 0;
  for (const Launch& launch : launches_) bytes = std::max(bytes, launch.kernel->workspace_bytes());
  return bytes;
}

void Program::bind(const RegionBases& bases) {
  const auto address = [&](TensorId id) -> std::byte* {
    if (id == kNoTensor) return nullptr;
    const Place& place = places_[static_cast<std::size_t>(id)];
    return bases[place.region] + place.offset;
  };
  for (Launch& launch : launches_) {
    launch.operands = {{}, {}, bases[Region::workspace]};
    for (const TensorId id : launch.node.inputs) launch.operands.inputs.push_back(address(id));
    for (const TensorId id : launch.node.outputs) launch.operands.outputs.push_back(address(id));
  }
}

void Program::run(PhaseSeconds& seconds) {
  Stopwatch watch;
  for (auto launch = launches_.begin(); launch != launches_.end(); ++launch) {
    launch->kernel->run(launch->operands);
    const auto next = std::next(launch);
    if (next != launches_.end() && next->communicates == launch->communicates) continue;
    device_->wait();
    (launch->communicates ? seconds.sync : seconds.compute) += watch.lap();
  }
}

}  // namespace tutti
