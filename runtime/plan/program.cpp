#include "runtime/plan/program.h"

#include <algorithm>
#include <span>

namespace tutti {

bool Program::Extent::overlaps(const Extent& other) const {
  return place.region == other.place.region && place.offset < other.place.offset + other.bytes &&
         other.place.offset < place.offset + bytes;
}

bool Program::Launch::touches_memory_of(const Launch& other) const {
  const auto is_shared = [&](const std::optional<Extent>& own) {
    const auto overlaps = [&](const std::optional<Extent>& extent) { return own && extent && own->overlaps(*extent); };
    return std::ranges::any_of(other.inputs, overlaps) || std::ranges::any_of(other.outputs, overlaps);
  };
  return std::ranges::any_of(inputs, is_shared) || std::ranges::any_of(outputs, is_shared);
}

Program::Program(const Graph& graph, const ArenaPlan& plan, Device& device)
    : device_(device), fork_(device.make_event()), join_(device.make_event()) {
  const auto extents = [&](const std::vector<TensorId>& tensors) {
    std::vector<std::optional<Extent>> list(tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i] != kNoTensor) list[i] = Extent{plan.places[tensors[i]], graph.type(tensors[i]).bytes()};
    }
    return list;
  };
  for (const Node& node : graph.nodes()) {
    if (node.op->is_view()) continue;
    launches_.push_back({device.prepare(graph, node),
                         static_cast<std::size_t>(&node - graph.nodes().data()),
                         node.op->communicates(),
                         extents(node.inputs),
                         extents(node.outputs),
                         {}});
  }
}

std::size_t Program::workspace_bytes() const {
  std::size_t bytes = 0;
  for (const Launch& launch : launches_) bytes = std::max(bytes, launch.kernel->workspace_bytes());
  return bytes;
}

bool Program::communicates() const { return std::ranges::any_of(launches_, &Launch::communicates); }

void Program::bind(const RegionBases& bases) {
  const auto address = [&](const std::optional<Extent>& extent) {
    return extent ? bases[extent->place.region] + extent->place.offset : nullptr;
  };
  for (Launch& launch : launches_) {
    launch.operands = {{}, {}, bases[Region::workspace]};
    for (const auto& extent : launch.inputs) launch.operands.inputs.push_back(address(extent));
    for (const auto& extent : launch.outputs) launch.operands.outputs.push_back(address(extent));
  }
  schedule();
}

void Program::schedule() {
  actions_.clear();
  std::span<Launch> kernels;
  std::vector<const Launch*> in_flight;
  const auto end_kernels = [&] {
    if (kernels.empty()) return;
    actions_.push_back({Phase::compute, device_.capture([kernels] {
                          for (Launch& launch : kernels) launch.kernel->run(launch.operands);
                        })});
    kernels = {};
  };
  const auto await_collectives = [&] {
    end_kernels();
    if (in_flight.empty()) return;
    actions_.push_back({Phase::sync, [this] {
                          join_->record(Queue::collective);
                          join_->hold_back(Queue::compute);
                        }});
    in_flight.clear();
  };

  for (Launch& launch : launches_) {
    if (launch.communicates) {
      end_kernels();
      actions_.push_back({Phase::sync, [this, &launch] {
                            fork_->record(Queue::compute);
                            fork_->hold_back(Queue::collective);
                            launch.kernel->run(launch.operands);
                          }});
      in_flight.push_back(&launch);
      continue;
    }
    if (std::ranges::any_of(in_flight, [&](const Launch* other) { return launch.touches_memory_of(*other); })) {
      await_collectives();
    }
    kernels = {&launch - kernels.size(), kernels.size() + 1};
  }
  await_collectives();
}

void Program::run(Timeline* timeline) {
  for (auto action = actions_.begin(); action != actions_.end(); ++action) {
    action->run();
    const auto next = std::next(action);
    if (timeline != nullptr && (next == actions_.end() || next->phase != action->phase)) timeline->mark(action->phase);
  }
}

void Program::run_until(const std::function<bool(std::size_t)>& stop_after) {
  for (Launch& launch : launches_) {
    if (launch.communicates) continue;
    launch.kernel->run(launch.operands);
    if (stop_after(launch.node)) return;
  }
}

}  // namespace tutti
