#include "trainer/loop/training_run.h"

#include <array>

#include "runtime/base/resources.h"
#include "runtime/base/text.h"
#include "runtime/device/watch.h"
#include "trainer/loop/training_loop.h"
#include "trainer/model/weights.h"
#include "trainer/step/memory_check.h"

namespace tutti {

TrainingRun::TrainingRun(const RunConfig& config, Communicator& communicator, Device& device, const io::Progress& start)
    : config_(config), communicator_(communicator), device_(device), start_(start) {
  // Before any rank allocates, since they may draw on the same memory.
  together(communicator_, [&] {
    data_ = std::make_unique<RunData>(config_, communicator_.place());
    make_plan(wants_shared_memory(config_, communicator_.place()) && device_.traits().is_host);
    if (start_.iteration > 0 || !config_.initial_weights) return;
    const std::string match = check_initial_weights(plan_.layout.state, *config_.initial_weights, config_.weight_rules);
    if (!config_.weight_rules.skipped.empty()) notes_.push_back(match);
  });
}

void TrainingRun::make_plan(bool shared) {
  plan_ = plan_training(config_, *data_, {communicator_.place(), device_.traits(), shared}, start_.iteration);
  check_memory(config_, plan_, device_.memory_budget());
}

void TrainingRun::prepare() {
  const std::size_t shared_bytes = Replica::shared_bytes(plan_);
  std::byte* shared_memory = plan_.layout.shared ? communicator_.share_on_node(shared_bytes) : nullptr;
  if (plan_.layout.shared && shared_memory == nullptr) {
    notes_.push_back(
        fmt::format("there is no room for {} in shared memory, so gradients go through MPI_Allreduce, which "
                    "is slower. Enlarge /dev/shm (in Docker, with --shm-size)",
                    format_bytes(shared_bytes)));
    together(communicator_, [&] { make_plan(false); });
  }
  together(communicator_, [&] {
    replica_ = std::make_unique<Replica>(plan_, device_, shared_memory);
    if (start_.iteration == 0) set_initial_weights();
  });
  report_phase(RankPhase::reading_data);
  data_->prepare(communicator_, available_memory() / 4 * 3);
}

void TrainingRun::set_initial_weights() {
  // Ranks take turns at what they share.
  const RankPlace place = plan_.layout.place;
  std::int64_t turn = 0;
  const WeightStore store{
      [&](const StateTensor& piece) {
        return !plan_.layout.shares(piece.place.region) || turn++ % place.ranks == place.rank;
      },
      [&](const StateTensor& piece, const std::vector<double>& values) { replica_->store(piece, values); }};
  if (!config_.initial_weights) return draw_weights(plan_.layout.state, config_.seed, store);
  start_from_weights(plan_.layout.state, *config_.initial_weights, config_.weight_rules, config_.seed, store);
}

EndReport TrainingRun::train(const Listeners& listeners, Checkpointer* checkpointer) {
  std::vector<std::unique_ptr<io::Prefetcher>> loaders;
  std::array<Feed, 2> feeds;
  std::unique_ptr<StepQueue> steps;
  together(communicator_, [&] {
    for (io::Split& split : data_->splits()) {
      loaders.push_back(std::make_unique<io::Prefetcher>(split, config_.data.prefetch, device_,
                                                         loaders.empty() ? start_.iteration : 0));
      feeds.at(loaders.size() - 1) = {loaders.back().get(), split.order()};
    }
    steps = std::make_unique<StepQueue>(*replica_, device_);
  });
  return TrainingLoop(config_, communicator_, {plan_, *steps, feeds[0], feeds[1], listeners, checkpointer}, start_)
      .run();
}

}  // namespace tutti
