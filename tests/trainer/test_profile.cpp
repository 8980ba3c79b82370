#include <doctest/doctest.h>

#include <algorithm>
#include <thread>

#include "runtime/math/random.h"
#include "tests/trainer/delayed_device.h"
#include "tests/trainer/small_run.h"
#include "trainer/diagnostics/profile/summary.h"
#include "trainer/diagnostics/profile/trace_file.h"

namespace tutti::test {
namespace {

constexpr std::int64_t kIterations = 15;

struct Profiled {
  std::vector<double> weights;
  Profile profile;
  std::vector<Slice> slices;
};

// Without `detailed`, the run is not profiled.
Profiled train(const SmallRun& small, Communicator& communicator, Device& device,
               std::optional<std::int64_t> detailed) {
  Session run(small.spec(), communicator, device, survey_data(small.spec().data));
  run.prepare();
  Profiled result;
  if (detailed) {
    Listeners listeners;
    const auto& ops = static_cast<OpProfiler&>(*listeners.emplace_back(std::make_unique<OpProfiler>(run, device, 2)));
    TraceSize size = size_trace(kIterations, ops.most_kernels(), ops.most_collectives(), 0, 1);
    size.slices -= (size.detailed - *detailed) * ops.most_kernels();
    size.detailed = *detailed;
    const auto& tracer = static_cast<Tracer&>(*listeners.emplace_back(std::make_unique<Tracer>(ops, 0, 0, size)));
    run.train(listeners);
    CHECK(tracer.slices().size() < size.slices);
    result = {{}, ops.profile(), tracer.slices()};
  } else {
    run.train({});
  }
  for (const StateTensor& tensor : run.plan().layout.state.tensors()) {
    std::ranges::copy(run.replica().fetch(tensor), std::back_inserter(result.weights));
  }
  return result;
}

std::int64_t count_of(const Profiled& run, Slice::Kind kind) {
  return std::ranges::count(run.slices, kind, &Slice::kind);
}

TEST_CASE("behind a GPU's queues, profiling changes no bit, and counts what it does on the host") {
  const SmallRun run({"sync.every=2"});
  MirroredCommunicator communicator;
  const auto cpu = make_cpu(communicator);
  const Profiled plain = train(run, communicator, *cpu, std::nullopt);
  const Profiled on_host = train(run, communicator, *cpu, kIterations);
  CHECK(on_host.weights == plain.weights);
  CHECK(on_host.profile.first_iteration == 3);
  CHECK(on_host.profile.iterations == kIterations - 2);
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    DelayedDevice::Options options;
    options.shuffle_seed = seed;
    options.staged_collective = seed % 2 == 1;
    DelayedDevice device(*cpu, communicator, options);
    const Profiled delayed = train(run, communicator, device, kIterations);
    CHECK(delayed.weights == plain.weights);
    CHECK(count_of(delayed, Slice::Kind::op) == count_of(on_host, Slice::Kind::op));
    CHECK(delayed.profile.total().seconds <= delayed.profile.iteration_seconds);
  }
}

TEST_CASE("iterations for whose ops the trace has no room show their passes") {
  const SmallRun run;
  MirroredCommunicator communicator;
  const auto cpu = make_cpu(communicator);
  const Profiled whole = train(run, communicator, *cpu, kIterations);
  const Profiled brief = train(run, communicator, *cpu, 1);
  CHECK(count_of(whole, Slice::Kind::pass) == 0);
  CHECK(count_of(brief, Slice::Kind::pass) >= 3 * (kIterations - 1));
  CHECK(count_of(brief, Slice::Kind::op) * kIterations == count_of(whole, Slice::Kind::op));
  CHECK(count_of(brief, Slice::Kind::iteration) == kIterations);
  CHECK(count_of(brief, Slice::Kind::collective) == count_of(whole, Slice::Kind::collective));
}

TEST_CASE("the trace of any job stays within its limit, and has the same iterations on all ranks") {
  for (const int ranks : {1, 2, 7, 64, 512}) {
    for (const std::size_t kernels : {5, 400, 30'000}) {
      for (const std::size_t collectives : {0, 3, 40}) {
        for (const std::int64_t wanted : {1, 50, 2'000'000'000}) {
          const TraceSize first = size_trace(wanted, kernels, collectives, 0, ranks);
          const TraceSize other = size_trace(wanted, kernels, collectives, 1, ranks);
          CHECK(first.iterations == other.iterations);
          CHECK(first.iterations <= wanted);
          CHECK(first.detailed >= 1);
          CHECK(first.slices + first.spans + (ranks - 1) * (other.slices + other.spans) <= 500'000);
        }
      }
    }
  }
}

TEST_CASE("a clock's offset is found to within its stated error, whatever the delays") {
  std::uint64_t draws = 0;
  const auto delay = [&] { return 1e-6 * static_cast<double>(1 + math::random64(7, draws++) % 1000); };
  for (const double offset : {0.0, 0.25, -86'400.0, 3e7}) {
    std::vector<BarrierVisit> own;
    std::vector<BarrierVisit> first_rank;
    for (int visit = 0; visit < 16; ++visit) {
      const double all_there = 1e5 + visit;
      own.push_back({all_there - delay() - offset, all_there + delay() - offset});
      first_rank.push_back({all_there - delay(), all_there + delay()});
    }
    const ClockOffset found = offset_from(own, first_rank);
    CHECK(std::abs(found.seconds - offset) <= found.error);
    CHECK(found.error < 1e-3);
  }
  CHECK(aligned(150, {.seconds = 10, .at = 100}, {.seconds = 12, .at = 200}) == doctest::Approx(161));
}

TEST_CASE("a span log takes what threads do while it is open, as far as it has room") {
  SpanLog log(3);
  log_spans("early", {{"lost", 1}});
  log.open();
  std::thread([] { log_spans("reader", {{"read", 2}, {"decode", 0}, {"transform", 1}}); }).join();
  log_spans("loader", {{"kept", 1}, {"dropped", 1}});
  log.close();
  log_spans("late", {{"lost", 1}});
  const std::vector<Span>& spans = log.spans();
  REQUIRE(spans.size() == 3);
  CHECK(log.dropped() == 1);
  CHECK(spans[0].end - spans[0].begin == doctest::Approx(2));
  CHECK(spans[1].begin == spans[0].end);
  CHECK(spans[1].thread == spans[0].thread);
  CHECK(spans[2].thread != spans[0].thread);
}

TEST_CASE("the summary holds the ranks' mean, and their longest call") {
  const auto of_rank = [](int rank, double seconds) {
    const OpProfile product{"linear", "a", "linear", Pass::forward, "", 10, seconds, 8e9, 1e9, {seconds / 4, 7, rank}};
    const OpProfile sum{"all_reduce", "gradients", "", Pass::sync, "", 10, 5, 0, 1e9, {0.5, 4, rank}};
    return std::vector{product, sum};
  };
  ProfileSummary summary{2, {4, 10, 2.5, 8, {}}, {.flops = 16e9, .bytes = 1e9}, 600};
  summary.profile.add(of_rank(0, 1), 0.5);
  summary.profile.add(of_rank(1, 3), 0.5);
  CHECK(summary.coverage() == 0.8);
  const Rates rates = summary.rates(by_layer(summary.profile).at(0));
  CHECK(rates.gflops == 4);
  CHECK(rates.gb_per_s == 0.5);
  CHECK(rates.of_peak == 0.5);
  CHECK(summary.warnings() ==
        std::vector<std::string>{
            "linear of layer a took 750.000 ms at iteration 7 on rank 1; profile.slow_op_ms is 600"});
}

}  // namespace
}  // namespace tutti::test
