#include "runtime/exec/program.h"

#include <algorithm>

#include "runtime/base/range.h"
#include "runtime/exec/op_timer.h"

namespace tutti {

bool Program::Extent::overlaps(const Extent& other) const {
  return place.region == other.place.region && place.offset < other.place.offset + other.bytes &&
         other.place.offset < place.offset + bytes;
}

bool Program::Launch::writes_memory_of(const Launch& other) const {
  return std::ranges::any_of(outputs, [&](const std::optional<Extent>& own) {
    const auto overlaps = [&](const std::optional<Extent>& extent) { return own && extent && own->overlaps(*extent); };
    return std::ranges::any_of(other.inputs, overlaps) || std::ranges::any_of(other.outputs, overlaps);
  });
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
                         queue_of(node),
                         extents(node.inputs),
                         extents(node.outputs),
                         {}});
  }
}

std::size_t Program::workspace_bytes(Queue queue) const {
  std::size_t bytes = 0;
  for (const Launch& launch : launches_) {
    if (launch.queue == queue) bytes = std::max(bytes, launch.kernel->workspace_bytes());
  }
  return bytes;
}

// The side queue's part comes first.
std::size_t Program::workspace_bytes() const {
  return round_up(workspace_bytes(Queue::side), kAlignment) + workspace_bytes(Queue::compute);
}

bool Program::communicates() const { return std::ranges::any_of(launches_, &Launch::communicates); }

void Program::bind(const RegionBases& bases) {
  const auto address = [&](const std::optional<Extent>& extent) {
    return extent ? bases[extent->place.region] + extent->place.offset : nullptr;
  };
  const std::size_t side_bytes = workspace_bytes() - workspace_bytes(Queue::compute);
  for (Launch& launch : launches_) {
    launch.operands = {{}, {}, bases[Region::workspace] + (launch.queue == Queue::side ? 0 : side_bytes)};
    for (const auto& extent : launch.inputs) launch.operands.inputs.push_back(address(extent));
    for (const auto& extent : launch.outputs) launch.operands.outputs.push_back(address(extent));
  }
  actions_ = schedule(nullptr, 0);
}

void Program::start_timing(OpTimer& timer, std::size_t first_label) {
  timed_actions_ = schedule(&timer, first_label);
  if (actions_.empty()) return;
  timed_actions_.insert(timed_actions_.begin(), {actions_.front().phase, [&timer] { timer.begin_run(); }});
}

void Program::stop_timing() noexcept { timed_actions_.clear(); }

std::string_view Program::slow_path(std::size_t node) const {
  const auto launch = std::ranges::lower_bound(launches_, node, {}, &Launch::node);
  return launch != launches_.end() && launch->node == node ? launch->kernel->slow_path() : std::string_view();
}

// The result starts and ends on the compute queue.
std::function<void()> Program::in_order(std::span<Launch> kernels) {
  constexpr std::size_t kMostLookBack = 64;  // any further kernel is taken to conflict, which keeps this linear
  struct Step {
    Launch* launch = nullptr;
    std::shared_ptr<Event> awaited, ended;
  };
  // The first and the last step stand for the compute queue's work before and after.
  std::vector<Step> steps(kernels.size() + 2);
  for (std::size_t i = 0; i < kernels.size(); ++i) steps[i + 1].launch = &kernels[i];
  const auto queue_at = [](const Step& step) { return step.launch == nullptr ? Queue::compute : step.launch->queue; };

  std::array<std::vector<Step*>, 2> unawaited;  // by the other queue
  for (Step& step : steps) {
    const bool is_aside = queue_at(step) == Queue::side;
    std::vector<Step*>& others = unawaited.at(is_aside ? 0 : 1);
    std::size_t looks = 0;
    const auto latest = std::find_if(others.rbegin(), others.rend(), [&](const Step* other) {
      return step.launch == nullptr || other->launch == nullptr || ++looks > kMostLookBack ||
             step.launch->conflicts_with(*other->launch);
    });
    if (latest != others.rend()) {
      step.awaited = (*latest)->ended = device_.make_event();
      others.erase(others.begin(), latest.base());
    }
    unawaited.at(is_aside ? 1 : 0).push_back(&step);
  }
  return [steps = std::move(steps), queue_at] {
    for (const Step& step : steps) {
      if (step.awaited) step.awaited->hold_back(queue_at(step));
      if (step.launch != nullptr) step.launch->kernel->run(step.launch->operands);
      if (step.ended) step.ended->record(queue_at(step));
    }
  };
}

std::vector<Program::Action> Program::schedule(OpTimer* timer, std::size_t first_label) {
  std::vector<Action> actions;
  std::span<Launch> kernels;
  std::vector<const Launch*> in_flight;
  const auto timed = [&](const Launch& launch, std::function<void()> run) -> std::function<void()> {
    if (timer == nullptr) return run;
    const Queue queue = launch.communicates() ? Queue::collective : Queue::compute;
    return [timer, label = first_label + launch.node, queue, run = std::move(run)] { timer->time(label, queue, run); };
  };
  const auto end_kernels = [&] {
    if (kernels.empty()) return;
    actions.push_back({Phase::compute, timed(kernels.front(), device_.capture(in_order(kernels)))});
    kernels = {};
  };
  const auto await_collectives = [&] {
    end_kernels();
    if (in_flight.empty()) return;
    actions.push_back({Phase::sync, [this, timer] {
                         join_->record(Queue::collective);
                         join_->hold_back(Queue::compute);
                         if (timer != nullptr) timer->end_join();
                       }});
    in_flight.clear();
  };

  for (Launch& launch : launches_) {
    if (launch.communicates()) {
      end_kernels();
      const std::function<void()> start = timed(launch, [&launch] { launch.kernel->run(launch.operands); });
      actions.push_back({Phase::sync, [this, start] {
                           fork_->record(Queue::compute);
                           fork_->hold_back(Queue::collective);
                           start();
                         }});
      in_flight.push_back(&launch);
      continue;
    }
    if (std::ranges::any_of(in_flight, [&](const Launch* other) { return launch.conflicts_with(*other); })) {
      await_collectives();
    }
    kernels = {&launch - kernels.size(), kernels.size() + 1};
    if (timer != nullptr) end_kernels();
  }
  await_collectives();
  return actions;
}

void Program::run(Timeline* timeline) {
  const std::vector<Action>& actions = timed_actions_.empty() ? actions_ : timed_actions_;
  for (auto action = actions.begin(); action != actions.end(); ++action) {
    action->run();
    const auto next = std::next(action);
    if (timeline != nullptr && (next == actions.end() || next->phase != action->phase)) timeline->mark(action->phase);
  }
}

void Program::run_until(const std::function<bool(std::size_t)>& stop_after) {
  for (Launch& launch : launches_) {
    if (launch.communicates()) continue;
    in_order({&launch, 1})();
    if (stop_after(launch.node)) return;
  }
}

}  // namespace tutti
