#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "runtime/ops/collectives.h"
#include "tests/trainer/delayed_device.h"
#include "tests/trainer/small_run.h"
#include "trainer/run/resolve.h"
#include "trainer/run/training_loop.h"

namespace tutti::test {
namespace {

using Options = DelayedDevice::Options;

// Every strict order of the queues, and some random ones.
std::vector<Options> awkward_orders() {
  std::vector<Options> orders;
  Options options;
  do {
    orders.push_back(options);
  } while (std::ranges::next_permutation(options.priority).found);
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    options.shuffle_seed = seed;
    orders.push_back(options);
  }
  return orders;
}

// The number of orders under which the weights or scores differ from those of the CPU, which has no queues.
int wrong_orders(const std::vector<std::string>& overrides, const std::function<void(Options&)>& adjust) {
  const SmallRun run(overrides);
  MirroredCommunicator communicator;
  const auto cpu = make_cpu(communicator);
  const std::vector<double> expected = run.train(communicator, *cpu);
  int wrong = 0;
  for (Options options : awkward_orders()) {
    adjust(options);
    DelayedDevice device(*cpu, communicator, options);
    try {
      wrong += run.train(communicator, device) == expected ? 0 : 1;
    } catch (const JobError&) {
      ++wrong;  // it diverged
    }
  }
  return wrong;
}

TEST_CASE("whatever order the events allow, training gives the same bits") {
  for (const char* sync : {"sync.every=1", "sync.every=7", "sync={average: parameters, every: 2}"}) {
    INFO(sync);
    CHECK(wrong_orders({sync}, [](Options&) {}) == 0);
    CHECK(wrong_orders({sync, "data.prefetch=1"}, [](Options& options) { options.staged_collective = true; }) == 0);
  }
  CHECK(wrong_orders({"precision=fp16"}, [](Options& options) { options.bucket_bytes = 1; }) == 0);
}

TEST_CASE("each missing wait between queues is noticed") {
  for (const auto& wait : {std::pair(Queue::compute, Queue::copy), std::pair(Queue::compute, Queue::collective),
                           std::pair(Queue::collective, Queue::compute), std::pair(Queue::side, Queue::compute),
                           std::pair(Queue::compute, Queue::side)}) {
    CHECK(wrong_orders({}, [&](Options& options) { options.ignored_wait = wait; }) > 0);
  }
}

TEST_CASE("backward goes on while buckets are reduced, and listeners run while later steps are queued") {
  const SmallRun run;
  MirroredCommunicator communicator;
  const auto cpu = make_cpu(communicator);
  DelayedDevice in_buckets(*cpu, communicator, {});
  run.train(communicator, in_buckets);
  Options options;
  options.bucket_bytes = 0;
  options.priority = {Queue::copy, Queue::collective, Queue::compute, Queue::side};
  DelayedDevice lazy(*cpu, communicator, options);
  int reports_ahead = 0;
  run.train(communicator, lazy,
            probe([&](const IterationReport&) { reports_ahead += lazy.pending(Queue::compute) > 0 ? 1 : 0; }));
  CHECK(in_buckets.overlapped_kernels() >= 15 * 8);
  CHECK(reports_ahead == 12);  // all but each epoch's last, which validation waits for
}

TEST_CASE("buckets cover the gradients once, from their end") {
  const SmallRun run;
  RunData data(run.spec(), survey_data(run.spec().data), {.ranks = 2});
  const TrainingPlan plan(
      resolve_run(std::make_shared<const RunSpec>(run.spec()), data, {{.ranks = 2}, {false, 1024}, false}));
  const Graph& graph = plan.stages.at({Stage::only}).graph;
  std::size_t end = plan.layout.state.parameter_bytes();
  int buckets = 0;
  for (const Node& node : graph.nodes()) {
    if (node.as<ops::AllReduce>() == nullptr) continue;
    const Tensor& bucket = graph.tensor(node.outputs[0]);
    if (bucket.place.region != Region::gradients) continue;
    CHECK(bucket.place.offset + bucket.type.bytes() == end);
    end = bucket.place.offset;
    CHECK((end == 0 || bucket.type.bytes() >= 1024));
    ++buckets;
  }
  CHECK(end == 0);
  CHECK(buckets == 3);
}

// Takes long over one batch.
class SlowSource : public io::BatchSource {
 public:
  explicit SlowSource(io::BatchSource& source) : source_(source) {}
  [[nodiscard]] io::Batch make_batch(Device& device) const override { return source_.make_batch(device); }
  void fill(std::int64_t index, io::Batch& batch) override {
    if (index == 3) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    source_.fill(index, batch);
  }

 private:
  io::BatchSource& source_;
};

TEST_CASE("a wait for data counts as ETL, in the iteration that waited") {
  const SmallRun small;
  SoloCommunicator alone;
  const auto cpu = make_cpu(alone);
  Session run(small.spec(), alone, *cpu);
  run.prepare();
  SlowSource source(run.data().splits()[0]);
  io::Prefetcher batches(source, 1, *cpu);
  StepQueue steps(run.replica(), *cpu);
  std::vector<Timing> timings;
  const Listeners listeners = probe([&](const IterationReport& report) { timings.push_back(report.timing); });
  TrainingLoop(alone, {run.plan(), steps, {&batches, run.data().train().order()}, {}, listeners}).run();

  CHECK(timings.at(3).etl > 0.1);
  for (const Timing& timing : timings)
    CHECK(timing.etl + timing.compute + timing.sync <= timing.iteration * (1 + 1e-9));
}

}  // namespace
}  // namespace tutti::test
