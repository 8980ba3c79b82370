#include "runtime/passes/recompute.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/ops/batch_norm.h"
#include "runtime/passes/usage.h"

namespace tutti {
namespace {

// For each tensor that has memory of its own: whether the backward pass gets a new copy in its place.
using Dropped = std::vector<std::uint8_t>;

// Says what any choice of dropped tensors would run, and what that would take.
class Replay {
 public:
  struct Step {
    std::size_t node;
    bool is_repeat;
  };
  struct Outcome {
    double peak = 0;  // bytes
    double area = 0;  // under the squared bytes in use, which tells choices of one peak apart
    double cost = 0;  // of the repeats, in flops

    [[nodiscard]] bool is_leaner_than(const Outcome& other) const {
      return std::pair(peak, area) < std::pair(other.peak, other.area);
    }
  };

  explicit Replay(const Graph& graph) : graph_(graph), usage_(graph), bytes_(graph.tensor_count()) {
    const std::vector<Node>& nodes = graph.nodes();
    backward_ = std::ranges::find(nodes, true, &Node::is_backward) - nodes.begin();
    for (const Node& node : nodes) describe(node);
    for (std::size_t index = 0; index < backward_; ++index) {
      if (!can_repeat(index)) continue;
      for (const TensorId id : works_[index].outputs) droppable_.push_back(id);
    }
  }

  [[nodiscard]] const Usage& usage() const { return usage_; }
  [[nodiscard]] std::size_t first_backward() const { return backward_; }
  [[nodiscard]] const std::vector<TensorId>& droppable() const { return droppable_; }
  [[nodiscard]] double bytes(TensorId id) const { return bytes_[id]; }

  // All that can be, or only what the backward pass does not read, which leaves the graph as it is.
  [[nodiscard]] Dropped drop(bool all) const {
    Dropped dropped(bytes_.size());
    for (const TensorId id : droppable_) dropped[id] = all || usage_[id].last_use < backward_ ? 1 : 0;
    return dropped;
  }

  // A node is repeated just before the first that needs it.
  [[nodiscard]] std::vector<Step> steps(const Dropped& dropped) const {
    std::vector<Step> steps;
    std::vector<std::uint8_t> is_repeated(backward_);
    std::vector<std::size_t> waiting;
    for (std::size_t index = 0; index < works_.size(); ++index) {
      for (waiting = {index}; !waiting.empty();) {
        const std::size_t node = waiting.back();
        const auto is_missing = [&](TensorId id) { return dropped[id] != 0 && is_repeated[writer(id)] == 0; };
        const std::vector<TensorId>& inputs = works_[node].inputs;
        if (const auto missing = index < backward_ ? inputs.end() : std::ranges::find_if(inputs, is_missing);
            missing != inputs.end()) {
          waiting.push_back(writer(*missing));
          continue;
        }
        if (node != index) is_repeated[node] = 1;
        steps.push_back({node, node != index});
        waiting.pop_back();
      }
    }
    return steps;
  }

  [[nodiscard]] Outcome outcome(const Dropped& dropped) const {
    const std::vector<Step> all = steps(dropped);
    // A tensor's copy follows it in this list.
    const auto slot = [](TensorId id, bool is_copy) { return 2 * static_cast<std::size_t>(id) + (is_copy ? 1 : 0); };
    const auto slot_read = [&](Step step, TensorId id) {
      return slot(id, dropped[id] != 0 && (step.is_repeat || step.node >= backward_));
    };
    std::vector<std::size_t> last_use(2 * bytes_.size());
    for (std::size_t time = 0; time < all.size(); ++time) {
      for (const TensorId id : works_[all[time].node].inputs) last_use[slot_read(all[time], id)] = time;
      for (const TensorId id : works_[all[time].node].outputs) last_use[slot(id, all[time].is_repeat)] = time;
    }
    Outcome outcome;
    std::vector<double> freed(all.size());
    double live = 0;
    for (std::size_t time = 0; time < all.size(); live -= freed[time++]) {
      const Step step = all[time];
      const Work& work = works_[step.node];
      for (const TensorId id : work.outputs) {
        if (writer(id) != step.node) continue;
        live += bytes_[id];
        freed[last_use[slot(id, step.is_repeat)]] += bytes_[id];
      }
      const bool overwrites = work.reusable != kNoTensor && last_use[slot_read(step, work.reusable)] == time;
      outcome.peak = std::max(outcome.peak, live - (overwrites ? bytes_[work.reusable] : 0));
      (step.is_repeat ? outcome.cost : outcome.area) += step.is_repeat ? work.cost : live * live;
    }
    return outcome;
  }

 private:
  // A node, in terms of the arena's tensors that have memory of their own. A view does nothing.
  struct Work {
    std::vector<TensorId> inputs, outputs;
    TensorId reusable = kNoTensor;  // the input that it may overwrite
    double cost = 0;
  };

  [[nodiscard]] std::size_t writer(TensorId id) const { return usage_[id].producer.value_or(0); }
  [[nodiscard]] const Tensor& storage(TensorId id) const { return graph_.tensor(usage_[id].storage); }
  [[nodiscard]] bool is_in_arena(TensorId id) const {
    return id != kNoTensor && storage(id).place.region == Region::arena;
  }

  void describe(const Node& node) {
    constexpr double kFlopsInTheTimeOfAByte = 8;
    Work& work = works_.emplace_back();
    if (node.op->is_view()) return;
    work.cost = node.op->flops(graph_, node);
    const auto list = [&](TensorId id, std::vector<TensorId>& ids) {
      if (!is_in_arena(id)) return;
      ids.push_back(usage_[id].storage);
      bytes_[ids.back()] = static_cast<double>(storage(id).type.bytes());
      work.cost += kFlopsInTheTimeOfAByte * bytes_[ids.back()];
    };
    for (const TensorId id : node.inputs) list(id, work.inputs);
    for (const TensorId id : node.outputs) {
      list(id, work.outputs);
      if (is_in_arena(id)) last_writer_[usage_[id].storage] = works_.size() - 1;
      if (id != kNoTensor && !is_in_arena(id) && storage(id).place.region != Region::gradients)
        lasting_writes_.push_back(storage(id));
    }
    if (node.op->works_in_place() && is_in_arena(node.inputs[0]) && is_in_arena(node.outputs[0]) && !node.adds_to(0) &&
        bytes_[work.inputs[0]] == bytes_[work.outputs[0]]) {
      work.reusable = work.inputs[0];
    }
  }

  // Whether it still holds in the backward pass what it held for this node.
  [[nodiscard]] bool stays(TensorId id, std::size_t index) const {
    if (id == kNoTensor) return true;
    if (is_in_arena(id)) return last_writer_.at(usage_[id].storage) < index;
    const Tensor& own = storage(id);
    return std::ranges::none_of(lasting_writes_, [&](const Tensor& other) {
      return other.place.region == own.place.region && other.place.offset < own.place.offset + own.type.bytes() &&
             own.place.offset < other.place.offset + other.type.bytes();
    });
  }

  // Random ops can, since they draw by position. So can batch norm, whose result does not depend on its state.
  [[nodiscard]] bool can_repeat(std::size_t index) const {
    const Node& node = graph_.nodes()[index];
    const Effects effects = node.op->effects();
    const bool updates_statistics = effects.stateful && node.as<ops::BatchNorm>() != nullptr;
    if (node.op->is_view() || effects.collective || (effects.stateful && !updates_statistics)) return false;
    const auto is_state = [&](TensorId id) {
      return updates_statistics &&
             (id == node.inputs[ops::BatchNorm::kRunningMean] || id == node.inputs[ops::BatchNorm::kRunningVar]);
    };
    const auto is_own = [&](TensorId id) {
      return id == kNoTensor || is_state(id) ||
             (is_in_arena(id) && usage_[id].storage == id && writer(id) == index && last_writer_.at(id) == index);
    };
    return std::ranges::all_of(node.outputs, is_own) &&
           std::ranges::all_of(node.inputs, [&](TensorId id) { return is_state(id) || stays(id, index); });
  }

  const Graph& graph_;
  Usage usage_;
  std::size_t backward_ = 0;
  std::vector<double> bytes_;
  std::vector<Work> works_;  // by node
  std::map<TensorId, std::size_t> last_writer_;
  std::vector<Tensor> lasting_writes_;
  std::vector<TensorId> droppable_;
};

// A local search that changes its mind about one tensor at a time.
class DropSearch {
 public:
  DropSearch(const Replay& replay, bool starts_with_all)
      : replay_(replay),
        candidates_(replay.droppable()),
        dropped_(replay.drop(starts_with_all)),
        now_(replay.outcome(dropped_)) {
    constexpr std::size_t kMostCandidates = 1024;  // each takes a walk over the graph in each round
    std::ranges::stable_sort(candidates_, std::greater{}, [&](TensorId id) { return replay.bytes(id); });
    candidates_.resize(std::min(candidates_.size(), kMostCandidates));
  }

  [[nodiscard]] const Dropped& dropped() const { return dropped_; }
  [[nodiscard]] double peak() const { return now_.peak; }

  void shrink(double limit) {
    constexpr int kMostRounds = 6;
    const auto helps = [&](const Replay::Outcome& next) { return now_.peak > limit && next.is_leaner_than(now_); };
    for (int round = 0; round < kMostRounds && now_.peak > limit && try_each(helps);) ++round;
  }

  // Takes back the repeats that the limit does not need.
  void cheapen(double limit) {
    try_each([&](const Replay::Outcome& next) { return next.peak <= limit && next.cost < now_.cost; });
  }

 private:
  Replay::Outcome outcome_if_changed(TensorId id) {
    dropped_[id] ^= 1U;
    const Replay::Outcome outcome = replay_.outcome(dropped_);
    dropped_[id] ^= 1U;
    return outcome;
  }

  // In the order of what a change adds to the cost, for each byte. Gives whether any was made.
  template <class Accept>
  bool try_each(Accept accept) {
    std::vector<std::pair<double, TensorId>> order;
    order.reserve(candidates_.size());
    for (const TensorId id : candidates_)
      order.emplace_back((outcome_if_changed(id).cost - now_.cost) / (1 + replay_.bytes(id)), id);
    std::ranges::sort(order);
    bool has_changed = false;
    for (const auto& [price, id] : order) {
      const Replay::Outcome next = outcome_if_changed(id);
      if (!accept(next)) continue;
      dropped_[id] ^= 1U;
      now_ = next;
      has_changed = true;
    }
    return has_changed;
  }

  const Replay& replay_;
  std::vector<TensorId> candidates_;
  Dropped dropped_;
  Replay::Outcome now_;
};

Dropped choose_dropped(const Replay& replay, double limit) {
  constexpr double kWorthNoRepeat = 1.05;
  DropSearch from_none(replay, false);
  DropSearch from_all(replay, true);
  from_none.shrink(limit);
  if (from_none.peak() > limit) from_all.shrink(limit);
  DropSearch& best = from_none.peak() <= std::max(limit, from_all.peak()) ? from_none : from_all;
  best.cheapen(best.peak() <= limit ? limit
                                    : std::min(kWorthNoRepeat * best.peak(), replay.outcome(replay.drop(false)).peak));
  return best.dropped();
}

}  // namespace

void recompute_activations(Graph& graph, std::size_t limit) {
  const Replay replay(graph);
  const Dropped dropped = choose_dropped(replay, static_cast<double>(limit));
  const auto is_dropped = [&](TensorId id) { return id != kNoTensor && dropped[replay.usage()[id].storage] != 0; };
  const std::vector<Node>& old = graph.nodes();
  std::vector<Node> nodes;
  std::map<TensorId, TensorId> copies;
  const auto copy = [&](TensorId id) { return copies[id] = graph.add_tensor(graph.type(id)); };
  // A view of a dropped tensor is taken anew, of its copy.
  const auto copy_of = [&](const auto& self, TensorId id) -> TensorId {
    if (copies.contains(id)) return copies.at(id);
    Node view = old[replay.usage()[id].producer.value_or(0)];
    view.inputs[0] = self(self, view.inputs[0]);
    view.outputs[0] = copy(id);
    nodes.push_back(std::move(view));
    return copies.at(id);
  };
  for (const auto [index, is_repeat] : replay.steps(dropped)) {
    Node node = old[index];
    if (is_repeat || index >= replay.first_backward()) {
      if (node.op->is_view() && is_dropped(node.inputs[0])) continue;
      for (TensorId& id : node.inputs) id = is_dropped(id) ? copy_of(copy_of, id) : id;
    }
    if (is_repeat) {
      node.is_backward = true;
      for (TensorId& id : node.outputs)
        id = id != kNoTensor && graph.tensor(id).place.region == Region::arena ? copy(id) : id;
      if (const auto* norm = node.as<ops::BatchNorm>()) {
        ops::BatchNorm again = *norm;
        again.momentum = 0;  // the running statistics have had this batch
        node.op = make_op<ops::BatchNorm>(again);
      }
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes() = std::move(nodes);
}

}  // namespace tutti
