#include "trainer/run/session.h"

#include "io/loader/field_reader.h"
#include "io/loader/memory_plan.h"
#include "io/weights/model_weights.h"
#include "runtime/base/resources.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/comm/watch.h"
#include "trainer/run/resolve.h"

namespace tutti {

Session::Session(RunSpec spec, Communicator& communicator, Device& device, DataSources sources,
                 const Resumption& resumed)
    : spec_(std::make_shared<const RunSpec>(std::move(spec))), communicator_(communicator), device_(device) {
  const RankPlace place = communicator_.place();
  sources = survey_data(spec_->data, communicator_, std::move(sources));
  // Before any rank allocates, since they may draw on the same memory.
  together(communicator_, [&] {
    budget_ = {device_.memory_budget(), available_memory() / place.local_ranks};
    data_ = std::make_unique<RunData>(*spec_, std::move(sources), place, resumed.batch_size);
    const bool shared = wants_shared_memory(*spec_, place) && device_.traits().is_host;
    make_plan(resolve_run(spec_, *data_, {place, device_.traits(), shared}, resumed.progress));
    for (const std::string& name : spec_->data.unused_fields) {
      notes_.push_back(fmt::format("no layer or loss uses the field '{}', so it is not read", name));
    }
    const std::optional<std::string>& weights = spec_->initial_weights;
    if (resolved().start.iteration == 0 && spec_->model.file && place.local_rank == 0) {
      spec_->model.file->check_initial_weights();
    }
    if (resolved().start.iteration > 0 || !weights) return;
    const std::string match = check_initial_weights(plan_->layout.state, *weights, spec_->weight_rules);
    if (!spec_->weight_rules.skipped.empty()) notes_.push_back(match);
  });
}

void Session::make_plan(ResolvedRun run) {
  budget_.readers = 0;
  for (const io::Split& split : data_->splits()) {
    for (const io::Field& field : split.fields()) budget_.readers += io::FieldReader::bytes_for(field, 1);
  }
  plan_ = std::make_unique<const TrainingPlan>(plan_within(std::move(run), budget_));
  check_memory(*plan_, budget_);
}

void Session::measure_data() {
  report_phase(RankPhase::reading_data);
  const bool has_measured = data_->measure(communicator_);
  together(communicator_, [&] {
    if (has_measured) {
      ResolvedRun run = resolve_run(spec_, *data_, resolved().setting, resolved().start);
      // Only bytes are normalised inside the graph, and only metrics undo a normalisation.
      if (run.fields != resolved().fields || !run.metrics.empty()) make_plan(std::move(run));
    }
    check_chosen_metric(resolved());
  });
}

void Session::prepare() {
  share_memory();
  make_replica();
  report_phase(RankPhase::reading_data);
  for (io::Split& split : std::span(data_->splits()).subspan(1)) {
    for (const auto& [field, dtype] : resolved().target_copies) split.add_target_copy(field, dtype);
  }
  const Stopwatch caching;
  // Aligned to huge pages, a batch may take twice its size in address space.
  data_->prepare(communicator_, io::fit_address_space({give_loader_room()}, 2 * plan_->prefetch_bytes).bytes);
  caching_seconds_ = caching.seconds();
}

// The loader comes last, and gets most of what the node has left. That is the less of what the plan leaves and of what
// is free now, once the replicas stand, without what they will yet take.
std::size_t Session::give_loader_room() {
  const auto ranks = static_cast<std::size_t>(communicator_.place().local_ranks);
  const bool on_host = plan_->layout.traits.is_host;
  const HostNeeds needs(*plan_, budget_);
  const std::size_t planned = spare_host_bytes(*plan_, budget_);
  const std::size_t workspace = on_host ? replica_->workspace_bytes() : 0;
  const std::size_t free = available_memory() / ranks;
  const std::size_t to_come = needs.total() + (on_host ? plan_->prefetch_bytes : 0);
  const std::size_t spare = ranks * std::min(planned - workspace, free - std::min(free, to_come));
  const std::size_t share = std::min(spare / 4 * 3, spec_->data.loading.memory);
  spare_memory_ = spare - share;
  return ranks * needs.loader + share;
}

void Session::share_memory() {
  const RankPlace place = communicator_.place();
  const bool is_wanted = spec_->sync.shared_memory && place.nodes < place.ranks;
  Transport* transport = communicator_.transport();
  sums_by_nodes_ = transport != nullptr && transport->open(is_wanted);
  const std::size_t bytes = Replica::shared_bytes(*plan_);
  bool has_room = transport == nullptr || sums_by_nodes_ == is_wanted;
  if (plan_->layout.shared) {
    shared_memory_ = communicator_.share_on_node(bytes);
    has_room = communicator_.all(shared_memory_ != nullptr || place.local_ranks == 1);
    ResolvedRun unshared = resolved();
    unshared.setting.shared = false;
    if (!has_room) together(communicator_, [&] { make_plan(unshared); });
  }
  if (!has_room && plan_->layout.traits.is_host) {
    notes_.push_back(fmt::format(
        "there is no room{} in shared memory, so a node's ranks average through plain MPI, which is slower. Enlarge "
        "/dev/shm (in Docker, with --shm-size)",
        bytes > 0 ? " for " + format_bytes(bytes) : ""));
  } else if (spec_->sync.compression == Compression::bf16 && place.nodes == 1 &&
             (place.ranks == 1 || (sums_by_nodes_ && plan_->layout.traits.is_host))) {
    notes_.emplace_back("nothing leaves this node, so sync.compression has nothing to round to bf16");
  }
}

void Session::make_replica() {
  together(communicator_, [&] {
    const auto spare = plan_->layout.traits.is_host ? std::optional(spare_host_bytes(*plan_, budget_)) : std::nullopt;
    replica_ = std::make_unique<Replica>(*plan_, device_, shared_memory_, spare);
    if (resolved().start.iteration == 0) set_initial_weights();
    set_random_sync_state();
  });
}

void Session::set_sync_period(std::int64_t every) {
  replica_.reset();
  ResolvedRun run = resolved();
  run.sync_every = every;
  run.is_period_open = false;
  together(communicator_, [&] { make_plan(run); });
  make_replica();
}

void Session::set_random_sync_state() {
  for (const StateTensor& factor : plan_->sync->random_state()) {
    ParameterStore alone;
    alone.declare(factor);
    draw_weights(alone, ~spec_->seed,
                 {[](const StateTensor&) { return true; },
                  [&](StateTensor piece, const std::vector<double>& values) {
                    piece.place.offset += factor.place.offset;
                    replica_->store(piece, values);
                  }});
  }
}

void Session::set_initial_weights() {
  // Ranks take turns at what they share.
  const RankPlace place = plan_->layout.place;
  std::int64_t turn = 0;
  const WeightStore store{
      [&](const StateTensor& piece) {
        return !plan_->layout.shares(piece.place.region) || turn++ % place.local_ranks == place.local_rank;
      },
      [&](const StateTensor& piece, const std::vector<double>& values) { replica_->store(piece, values); }};
  const std::optional<std::string>& weights = spec_->initial_weights;
  if (!weights) return draw_weights(plan_->layout.state, spec_->seed, store);
  start_from_weights(plan_->layout.state, *weights, spec_->weight_rules, spec_->seed, store);
}

EndReport Session::train(const Listeners& listeners, const TrainingHooks& hooks) {
  std::vector<std::unique_ptr<io::Prefetcher>> loaders;
  std::vector<Feed> feeds;
  std::unique_ptr<StepQueue> steps;
  together(communicator_, [&] {
    for (io::Split& split : data_->splits()) {
      loaders.push_back(std::make_unique<io::Prefetcher>(split, spec_->data.prefetch, device_,
                                                         loaders.empty() ? resolved().start.iteration : 0));
      feeds.push_back({loaders.back().get(), split.order()});
    }
    // Training starts at a period's end, where the replicas stand at their last average.
    if (const std::optional<Place> anchor = plan_->sync->anchor()) {
      device_.copy(Queue::compute, replica_->address(*anchor), replica_->address({Region::parameters}),
                   plan_->layout.flat_bytes());
    }
    steps = std::make_unique<StepQueue>(*replica_, device_, communicator_.transport());
  });
  EndReport end =
      TrainingLoop(communicator_, {*plan_, *steps, feeds[0], std::span(feeds).subspan(1), listeners}, hooks).run();
  loaders.clear();
  end.chunks_decoded = data_->train().chunks_decoded();
  return end;
}

}  // namespace tutti
