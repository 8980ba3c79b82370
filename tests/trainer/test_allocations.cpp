#include <dlfcn.h>
#include <doctest/doctest.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <new>
#include <string_view>

#include "tests/trainer/small_run.h"
#include "trainer/diagnostics/profile/job_profiler.h"
#include "trainer/run/listeners/metrics_listener.h"
#include "trainer/run/listeners/progress_listener.h"
#include "trainer/run/listeners/tensorboard_listener.h"
#include "trainer/run/listeners/timing_listener.h"

namespace {

std::atomic<bool> counting = false;
std::atomic<int> own_allocations = 0;

// Whether this program asked for the memory, itself or through a support library, and not oneDNN or BLIS for their own
// use.
[[gnu::noinline]] bool is_own_allocation(const void* caller) {
  Dl_info program{};
  dladdr(&counting, &program);
  std::array<void*, 32> frames{};
  auto* const end = frames.begin() + backtrace(frames.data(), frames.size());
  for (auto* frame = std::find(frames.begin(), end, caller); frame != end; ++frame) {
    Dl_info place{};
    if (dladdr(*frame, &place) == 0) return false;
    if (place.dli_fbase == program.dli_fbase) return true;
    const std::string_view library = place.dli_fname;
    if (library.find("libstdc++") == std::string_view::npos && library.find("libfmt") == std::string_view::npos)
      return false;
  }
  return true;
}

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (counting && is_own_allocation(__builtin_return_address(0))) ++own_allocations;
  void* memory = std::malloc(bytes == 0 ? 1 : bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes == 0 ? 1 : bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace tutti::test {
namespace {

// On all threads, from the end of the first iteration to the end of the last: through two validations, new epochs and
// short batches, with all listeners.
int allocations_in_steady_state(const std::vector<std::string>& overrides, int threads, Listeners listeners = {}) {
  constexpr std::int64_t kIterations = 15;
  const SmallRun run(overrides);
  MirroredCommunicator communicator;
  const auto device = make_cpu(communicator, threads);
  Console console(false);
  listeners.push_back(
      std::make_unique<MetricsListener>(run.folder().file("metrics.jsonl"), Cadence::thinning(8), StartReport{}));
  listeners.push_back(std::make_unique<TimingListener>(console, 0, 1, 14));
  listeners.push_back(std::make_unique<ProgressListener>(console, Range{0, kIterations}, 14));
  listeners.push_back(std::make_unique<TensorBoardListener>(run.folder().file("tensorboard"), io::BatchOrder{}, 0,
                                                            TensorBoardListener::Periods{}));
  std::int64_t seen = 0;
  listeners.push_back(std::make_unique<Probe>([&](const IterationReport&) { counting = ++seen < kIterations; }));
  own_allocations = 0;
  run.train(communicator, *device, std::move(listeners));
  REQUIRE(seen == kIterations);
  return own_allocations;
}

TEST_CASE("training allocates nothing after its first iteration") {
  CHECK(allocations_in_steady_state({}, 1) == 0);
  CHECK(allocations_in_steady_state({"sync.every=4", "optimizer={type: adamw}", "precision=bf16"}, 2) == 0);
  CHECK(allocations_in_steady_state({"sync={average: parameters, every: 3}", "precision=fp64"}, 1) == 0);
  CHECK(allocations_in_steady_state({"data.memory=3KiB", "data.augment={crop: {padding: 1}, cutout: 2}"}, 1) == 0);
}

TEST_CASE("a profiled step allocates nothing, in the trace or after it") {
  const SmallRun small({"profile={trace_from: 3, trace_iterations: 8}", "data.memory=3KiB", "sync.every=2"});
  MirroredCommunicator communicator;
  const auto device = make_cpu(communicator);
  Session run(small.spec(), communicator, *device, survey_data(small.spec().data));
  JobProfiler profiler(run, communicator);
  run.prepare();
  Listeners listeners;
  profiler.listen(run, listeners);
  REQUIRE(listeners.size() == 2);
  listeners.push_back(std::make_unique<Probe>(
      [&](const IterationReport& report) { counting = report.iteration < run.resolved().iterations; }));
  own_allocations = 0;
  run.train(listeners);
  CHECK(own_allocations == 0);
}

TEST_CASE("the allocation count sees a listener that allocates") {
  std::string log;
  CHECK(allocations_in_steady_state({}, 1, probe([&](const IterationReport&) { log += std::string(100, 'x'); })) >= 14);
}

}  // namespace
}  // namespace tutti::test
