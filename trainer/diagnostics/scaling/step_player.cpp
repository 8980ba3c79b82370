#include "trainer/diagnostics/scaling/step_player.h"

#include <cmath>

#include "runtime/comm/recursive_exchange.h"
#include "runtime/comm/route.h"
#include "runtime/ops/collectives.h"

namespace tutti {
namespace {

// Has a clock for the rank, and one for whatever carries out its transfers. All ranks are taken to be in step.
class StepPlayer {
 public:
  StepPlayer(const TrainingPlan& plan, const Link& link, double add_rate)
      : place_(plan.layout.place),
        is_host_(plan.layout.traits.is_host),
        by_nodes_(plan.spec().sync.shared_memory),
        link_(link),
        add_rate_(add_rate) {}

  void compute(double seconds) { rank_time_ += seconds; }
  void start(const Transfer& transfer) { started_.emplace_back(transfer, rank_time_); }

  // Only now is it known until when the transfers were in the background.
  void finish() {
    for (const auto& [transfer, start] : std::exchange(started_, {})) {
      transfer_time_ = std::max(transfer_time_, start);
      carry_out(transfer, true);
    }
    rank_time_ = transfer_time_ = std::max(rank_time_, transfer_time_);
  }

  void run(const Transfer& transfer) {
    finish();
    carry_out(transfer, false);
    finish();
  }

  void barrier() {
    finish();
    meet();
    finish();
  }

  [[nodiscard]] double seconds() const { return rank_time_; }
  [[nodiscard]] double link_bytes() const { return link_bytes_; }

 private:
  void carry_out(const Transfer& transfer, bool in_background) {
    if (!is_host_ && transfer.as_bf16) return exchange(transfer, place_.ranks, 1);
    const Route route = route_of(transfer, place_, by_nodes_, in_background);
    if (!is_host_ || route == Route::mpi_sum || route == Route::mpi_gather) {
      // The libraries' own algorithms: a tree's latency, and a ring's bytes.
      meet();
      if (route != Route::mpi_sum) meet();
      // NCCL's ring has all ranks, and leaves each node once. measure_link() counts the same way.
      send(sent_bytes(transfer, is_host_ || place_.nodes == 1 ? place_.nodes : place_.ranks), 0);
      return;
    }
    meet();
    if (route == Route::among_ranks) return exchange(transfer, place_.ranks, 1);
    const auto at_once = route == Route::staged ? std::int64_t(kStagedBytes / size_of(transfer.dtype)) : transfer.count;
    for_each_piece({0, transfer.count}, at_once, [&](Range values) {
      Transfer piece = transfer;
      piece.count = values.size();
      const auto bytes = static_cast<double>(piece.bytes());
      if (route == Route::staged) work(2 * bytes);
      if (piece.kind != Transfer::Kind::gather_parts) work(bytes * (place_.local_ranks - 1) / place_.local_ranks);
      exchange(piece, place_.nodes, place_.local_ranks);
    });
  }

  void exchange(const Transfer& transfer, int members, int lanes) {
    const auto value_bytes = static_cast<std::int64_t>(size_of(transfer.dtype));
    const std::int64_t wire_bytes = transfer.as_bf16 ? 2 : value_bytes;
    const Strand strand(transfer, members, 0, lanes);
    const int members_a_node = members / place_.nodes;
    const auto play = [&](const RecursiveExchange::Round& round) {
      double leaving = 0;
      std::int64_t touched = 0;
      for (const auto& [to, sent, from, received] : round.swaps) {
        const double distance = round.adds ? to : from;
        leaving += std::min(1.0, distance / members_a_node) * static_cast<double>(sent.size() * wire_bytes);
        if (transfer.as_bf16 || !strand.is_contiguous(sent)) touched += sent.size();
        if (transfer.as_bf16 || !strand.is_contiguous(received) || round.adds) touched += received.size();
      }
      if (place_.nodes > 1) send(leaving * place_.local_ranks, link_.latency);
      if (is_host_) work(static_cast<double>(touched * value_bytes));
    };
    const RecursiveExchange plan(strand.count, 0, members, (is_host_ ? kRoundBytes : kGpuRoundBytes) / wire_bytes);
    if (transfer.kind != Transfer::Kind::gather_parts) plan.scatter(play);
    if (transfer.kind != Transfer::Kind::reduce_scatter) plan.gather(play);
  }

  void meet() {
    for (int met = 1; met < place_.ranks && place_.nodes > 1; met *= 2) wait(link_.latency);
  }

  // In the background, a large message leaves only once its receiver has polled.
  void send(double bytes, double latency) {
    link_bytes_ += bytes;
    if (is_host_ && transfer_time_ < rank_time_) transfer_time_ = std::min(transfer_time_ + kNap, rank_time_);
    const double seconds = bytes / link_.bytes_per_second;
    take_from_compute(seconds, link_.core_share);
    wait(latency + seconds);
  }

  void wait(double seconds) {
    const double noticed = transfer_time_ + (is_host_ ? std::ceil(seconds / kNap) * kNap : seconds);
    transfer_time_ = std::max(transfer_time_ + seconds, std::min(noticed, rank_time_));
  }

  void work(double bytes) {
    take_from_compute(bytes / add_rate_, 1);
    transfer_time_ += bytes / add_rate_;
  }

  // A rank's threads wait for each other after every op, so what one core loses, all lose.
  void take_from_compute(double seconds, double share) {
    const double left = rank_time_ - transfer_time_;
    if (left > 0) rank_time_ += share * (share < 1 ? std::min(seconds, left / (1 - share)) : seconds);
  }

  static constexpr double kNap = std::chrono::duration<double>(kProgressNap).count();

  RankPlace place_;
  bool is_host_;
  bool by_nodes_;
  Link link_;
  double add_rate_;
  double rank_time_ = 0;
  double transfer_time_ = 0;
  double link_bytes_ = 0;
  std::vector<std::pair<Transfer, double>> started_;
};

}  // namespace

StepCost play_step(const TrainingPlan& plan, Stage stage, const Link& link, double add_rate, double compute) {
  const Graph& graph = plan.stages.at(stage).graph;
  const auto communicates = [](const Node& node) { return node.op->effects().collective; };
  const double flops = graph.flops();
  StepPlayer player(plan, link, add_rate);
  if (std::ranges::any_of(graph.nodes(), communicates)) player.barrier();  // the ranks agree to go on
  double computed = 0;
  for (const Node& node : graph.nodes()) {
    const auto* in_place = node.as<ops::InPlaceCollective>();
    if (!communicates(node)) {
      const double seconds = flops > 0 ? compute * node.op->flops(graph, node) / flops : 0;
      player.compute(seconds);
      computed += seconds;
    } else if (node.outputs.empty()) {
      player.barrier();
    } else if (in_place != nullptr && in_place->in_background) {
      player.start(transfer_of(graph, node));
    } else {
      player.run(transfer_of(graph, node));
    }
  }
  player.finish();
  return {player.seconds() - computed, player.link_bytes()};
}

}  // namespace tutti
