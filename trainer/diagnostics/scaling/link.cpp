#include "trainer/diagnostics/scaling/link.h"

#include <cmath>
#include <ctime>
#include <thread>

#include "runtime/base/stopwatch.h"
#include "runtime/comm/route.h"
#include "runtime/comm/value_loops.h"
#include "runtime/exec/program.h"
#include "runtime/ops/collectives.h"
#include "trainer/run/median.h"

namespace tutti {
namespace {

constexpr std::int64_t kFewestValues = std::int64_t{1} << 16;
constexpr std::int64_t kMostValues = std::int64_t{1} << 22;

double mean_over_ranks(Communicator& communicator, double value) {
  communicator.sum(&value, 1, DType::f64);
  return value / communicator.place().ranks;
}

// By the device's own means, which on a GPU is NCCL.
double seconds_to_sum(Communicator& communicator, Device& device, std::byte* memory, std::int64_t count, int tries) {
  Graph graph;
  graph.add_node(make_op<ops::AllReduce>(), {}, {graph.add_tensor({{count}}, {Region::exchange})});
  Program program(graph, plan_arena(graph), device);
  RegionBases bases;
  bases[Region::exchange] = memory;
  program.bind(bases);
  const std::unique_ptr<Event> done = device.make_event();
  std::vector<double> seconds(tries);
  for (double& taken : seconds) {
    communicator.barrier();
    const Stopwatch clock;
    program.run();
    done->record(Queue::compute);
    done->wait();
    taken = clock.seconds();
  }
  return mean_over_ranks(communicator, median(seconds));
}

double core_seconds_in_background(Communicator& communicator, std::byte* memory, std::int64_t count) {
  Transport& transport = *communicator.transport();
  communicator.barrier();
  const std::clock_t before = std::clock();
  transport.start({Transfer::Kind::all_reduce, memory, count});
  for (const Stopwatch clock; transport.is_busy() && clock.seconds() < 2;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  transport.finish();
  return mean_over_ranks(communicator, static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC);
}

}  // namespace

// As in a transfer: what has arrived lies in one small buffer, and the gradients do not fit the cache.
double measure_add_rate() {
  const std::vector<float> arrived(kRoundBytes / sizeof(float), 1);
  std::vector<float> sums(32 * arrived.size());
  std::vector<double> seconds;
  for_each_piece({0, std::ssize(sums)}, std::ssize(arrived), [&](Range piece) {
    const Stopwatch clock;
    add_values(arrived.data(), sums.data() + piece.begin, piece.size());
    seconds.push_back(clock.seconds());
  });
  return kRoundBytes / median(seconds);
}

std::optional<Link> measure_link(Session& run, Communicator& communicator, double add_rate) {
  Device& device = run.device();
  const RankPlace place = communicator.place();
  const bool is_host = device.traits().is_host;
  if ((run.sums_by_nodes() || !is_host ? place.nodes : place.ranks) == 1) return std::nullopt;
  const int members = run.sums_by_nodes() && is_host ? place.nodes : place.ranks;
  DeviceMemory memory;
  together(communicator, [&] { memory = device.allocate(kMostValues * sizeof(float)); });
  const double small = seconds_to_sum(communicator, device, memory.get(), 1, 21);

  // Long enough to outlast the burst that a shaped link allows.
  constexpr double kLongEnough = 0.08;
  std::int64_t count = kFewestValues;
  while (count < kMostValues && seconds_to_sum(communicator, device, memory.get(), count, 1) < kLongEnough) count *= 2;
  const double large = seconds_to_sum(communicator, device, memory.get(), count, 3);

  const double bytes = sent_bytes({Transfer::Kind::all_reduce, memory.get(), count}, members);
  const double core_seconds = is_host ? core_seconds_in_background(communicator, memory.get(), count) : 0;
  // The model counts the additions apart. They were timed on colder memory, so they may seem to take it all.
  const double adding = is_host ? std::min(bytes / 2 / add_rate, large / 2) : 0;
  return Link{small / std::ceil(std::log2(place.ranks)), bytes / (large - adding),
              std::clamp((core_seconds - adding) / (large - adding), 0.0, 1.0)};
}

}  // namespace tutti
