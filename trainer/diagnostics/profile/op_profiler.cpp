#include "trainer/diagnostics/profile/op_profiler.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "runtime/cpu/rehearsal.h"
#include "runtime/exec/traffic.h"
#include "runtime/ops/loss.h"
#include "trainer/run/session.h"
#include "trainer/run/step_queue.h"

namespace tutti {
namespace {

// Follows a step's graph node by node, and names the layer and the pass of each.
class NodeNamer {
 public:
  explicit NodeNamer(const TrainingPlan& plan) {
    for (const LayerSummary& layer : plan.run.model->layers()) kinds_[layer.name] = layer.kind;
  }

  OpProfile next(const Node& node) {
    OpProfile row;
    row.op = node.op->name();
    row.layer = node.layer;
    const auto kind = kinds_.find(node.layer);
    const bool is_of_model = kind != kinds_.end();
    if (is_of_model) row.kind = kind->second;
    if (node.layer.empty()) row.layer = has_met_model_ ? "(loss)" : "(input)";
    has_met_model_ |= is_of_model;

    if (node.is_backward) pass_ = Pass::backward;
    if (node.layer == kAfterModel && !is_of_model) pass_ = Pass::update;
    // What prepares gradients for a collective may lie within the backward pass.
    row.pass = node.op->effects().collective ? Pass::sync : (is_of_model || node.layer.empty() ? pass_ : Pass::update);
    return row;
  }

 private:
  std::map<std::string, std::string> kinds_;
  Pass pass_ = Pass::forward;
  bool has_met_model_ = false;
};

}  // namespace

OpProfiler::OpProfiler(Session& run, Device& device, std::int64_t warm_up_iterations)
    : rank_(run.plan().layout.place.rank), warm_up_left_(warm_up_iterations) {
  list_nodes(run);
  join_.row = profile_.ops.size();
  profile_.ops.push_back({"wait", "(collectives)", {}, Pass::sync, {}, 0, 0, 0, 0, {}});
  std::vector<std::string> names;
  names.reserve(nodes_.size());
  for (const TimedNode& node : nodes_) names.push_back(profile_.ops[node.row].layer + ": " + profile_.ops[node.row].op);
  timer_ = std::make_unique<OpTimer>(device, std::move(names), most_kernels_, most_collectives_,
                                     device.traits().is_host ? 1 : Exchange::kMostStepsInFlight);
  if (cpu::Rehearsal* rehearsal = cpu::Rehearsal::current()) {
    profile_.threads = rehearsal->threads();
    timer_->watch_kernels([this, rehearsal](std::size_t label, const std::function<void()>& launch) {
      const cpu::Rehearsal::Work work = rehearsal->measure(launch);
      if (warm_up_left_ > 0) return;
      OpProfile& row = profile_.ops[nodes_[label].row];
      row.team_seconds += work.all;
      row.critical_seconds += work.longest;
    });
  }
  try {
    for (const auto& [program, first_label] : programs_) program->start_timing(*timer_, first_label);
  } catch (const std::exception&) {
    stop_timing();
    throw;
  }
}

OpProfiler::~OpProfiler() { stop_timing(); }

void OpProfiler::stop_timing() noexcept {
  for (const TimedProgram& timed : programs_) timed.program->stop_timing();
}

void OpProfiler::list_nodes(Session& run) {
  std::map<std::tuple<Pass, std::string, std::string>, std::size_t> rows;
  for (const auto& [stage, planned] : run.plan().stages) {
    if (!stage.is_training()) continue;
    const Graph& graph = planned.graph;
    Program& program = run.replica().program(stage);
    programs_.push_back({&program, nodes_.size()});
    NodeNamer namer(run.plan());
    std::size_t kernels = 0;
    std::size_t collectives = 0;
    for (std::size_t index = 0; index < graph.nodes().size(); ++index) {
      const Node& node = graph.nodes()[index];
      OpProfile named = namer.next(node);
      TimedNode& timed = nodes_.emplace_back();
      if (node.op->is_view()) continue;
      ++(node.op->effects().collective ? collectives : kernels);
      const auto [row, is_new] = rows.try_emplace({named.pass, named.layer, named.op}, rows.size());
      if (is_new) profile_.ops.push_back(std::move(named));
      timed = {row->second, node.op->flops(graph, node), traffic_bytes(graph, node)};
      if (std::string& reason = profile_.ops[timed.row].slow_path; reason.empty()) reason = program.slow_path(index);
    }
    most_kernels_ = std::max(most_kernels_, kernels);
    most_collectives_ = std::max(most_collectives_, collectives);
  }
}

void OpProfiler::on_iteration(const IterationReport& report) {
  laps_ = timer_->unread() > 0 ? timer_->read() : std::span<const OpTimer::Lap>();
  if (warm_up_left_ > 0) {
    --warm_up_left_;
    return;
  }
  if (profile_.iterations++ == 0) profile_.first_iteration = report.iteration;
  profile_.compute_seconds += report.timing.compute;
  profile_.iteration_seconds += report.timing.iteration;
  for (const OpTimer::Lap& lap : laps_) {
    if (lap.label == OpTimer::kLaunching) continue;
    const TimedNode& node = lap.label == OpTimer::kJoining ? join_ : nodes_[lap.label];
    OpProfile& row = profile_.ops[node.row];
    const double seconds = lap.end - lap.begin;
    row.calls += 1;
    row.seconds += seconds;
    row.flops += node.flops;
    row.bytes += node.bytes;
    if (seconds > row.longest.seconds) row.longest = {seconds, report.iteration, rank_};
  }
}

}  // namespace tutti
