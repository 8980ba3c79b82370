#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <thread>

#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"
#include "runtime/device/solo_communicator.h"
#include "runtime/ops/collectives.h"
#include "tests/cuda/stand_in/modules.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

struct Meeting {
  std::barrier<> barrier{2};
  std::array<std::string, 2> texts;
};

// One of two ranks that are threads.
class ThreadRank : public SoloCommunicator {
 public:
  ThreadRank(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  [[nodiscard]] RankPlace place() const override { return {rank_, 2, rank_, 2}; }
  std::string broadcast(std::string text, int root) override { return gather_on_node(text)[root]; }

  std::int64_t minimum(std::int64_t value) override {
    const std::vector<std::string> texts = gather_on_node(std::to_string(value));
    return std::min(std::stoll(texts[0]), std::stoll(texts[1]));
  }

  void sum(void* values, std::int64_t count, DType dtype) override {
    const std::string other = gather_on_node({static_cast<char*>(values), count * size_of(dtype)})[1 - rank_];
    with_float_type(dtype, [&]<class T>(T) {
      for (std::int64_t i = 0; i < count; ++i)
        static_cast<T*>(values)[i] += reinterpret_cast<const T*>(other.data())[i];
    });
  }

  std::vector<std::string> gather_on_node(const std::string& text) override {
    meeting_.texts.at(rank_) = text;
    meeting_.barrier.arrive_and_wait();
    std::vector<std::string> texts(meeting_.texts.begin(), meeting_.texts.end());
    meeting_.barrier.arrive_and_wait();
    return texts;
  }

 private:
  Meeting& meeting_;
  int rank_;
};

// What each rank threw, if anything.
std::array<std::string, 2> on_two_ranks(const std::function<void(Communicator&, int)>& body) {
  const ScopedVariable two("TUTTI_STAND_IN_GPUS", "2");
  Meeting meeting;
  std::array<std::string, 2> errors;
  const auto run = [&](int rank) {
    ThreadRank communicator(meeting, rank);
    try {
      body(communicator, rank);
    } catch (const std::exception& error) {
      errors.at(rank) = error.what();
    }
  };
  std::thread second(run, 1);
  run(0);
  second.join();
  return errors;
}

std::unique_ptr<Device> open(Communicator& communicator, double timeout_seconds, bool use_nccl = true) {
  GpuOptions options;
  options.timeout_seconds = timeout_seconds;
  return stand_in_module().open(communicator, {communicator.place().rank, 1, use_nccl}, options);
}

// A sum over the ranks that is in the queue, and may not have ended.
struct QueuedSum {
  DeviceMemory memory;
  std::unique_ptr<Event> end;

  explicit QueuedSum(Device& device) : memory(device.allocate(sizeof(float))), end(device.make_event()) {
    Graph graph;
    const Node& node = graph.add_node(make_op<ops::AllReduce>(), {}, {graph.add_tensor({{1}})});
    device.prepare(graph, node)->run({{}, {memory.get()}});
    end->record(Queue::collective);
  }
};

TEST_SUITE_BEGIN("cuda collectives");

TEST_CASE("two ranks add up, through NCCL or through the host") {
  for (const bool use_nccl : {true, false}) {
    const auto errors = on_two_ranks([&](Communicator& communicator, int rank) {
      const auto device = open(communicator, 60, use_nccl);
      const std::vector<DeviceFact> facts = device->facts();
      CHECK(std::ranges::find(facts, "collectives", &DeviceFact::key)->text == (use_nccl ? "nccl" : "mpi"));
      CHECK((device->traits().bucket_bytes > 0) == use_nccl);
      for (const DType dtype : {DType::f32, DType::f64}) {
        Rig rig(*device, dtype);
        const TensorId x = rig.input(rig.type({3}), {1, 10.0 * rank, -0.5});
        rig.graph().add_node(make_op<ops::AllReduce>(), {}, {x});
        rig.run();
        CHECK(rig.read(x) == Values{2, 10, -1});
      }
    });
    CHECK(errors[0] + errors[1] == "");
  }
}

TEST_CASE("a device that one rank cannot open fails on both") {
  const auto errors = on_two_ranks(
      [](Communicator& communicator, int rank) { stand_in_module().open(communicator, {.index = 5 * rank}, {}); });
  CHECK(errors[0].starts_with("on rank 1: cannot use GPU 5"));
  CHECK(errors[1] == errors[0]);
}

TEST_CASE("a collective that never ends is aborted at its deadline, in any wait") {
  const ScopedVariable stall("TUTTI_STAND_IN_STALL_AT", "1");
  const std::array<std::function<void(Device&, QueuedSum&)>, 2> waits{[](Device&, QueuedSum& sum) { sum.end->wait(); },
                                                                      [](Device& device, QueuedSum& sum) {
                                                                        float value = 0;
                                                                        device.download(&value, sum.memory.get(),
                                                                                        sizeof value);
                                                                      }};
  for (const auto& wait : waits) {
    const auto errors = on_two_ranks([&](Communicator& communicator, int) {
      const auto device = open(communicator, 1);
      QueuedSum sum(*device);
      CHECK_THROWS(wait(*device, sum));
      sum.end->wait();  // the abort has ended the work, but its result must not be used
    });
    for (const int rank : {0, 1}) {
      CHECK(errors.at(rank).starts_with(fmt::format("rank {}: NCCL's collective did not end within 1 s", rank)));
      CHECK(errors.at(rank).ends_with("sync.timeout"));
    }
  }
}

TEST_CASE("a rank that fails alone leaves soon, though its collective hangs") {
  const ScopedVariable stall("TUTTI_STAND_IN_STALL_AT", "1");
  const Stopwatch clock;
  const auto errors = on_two_ranks([](Communicator& communicator, int rank) {
    const auto device = open(communicator, 120);
    if (rank == 1) return;
    const QueuedSum sum(*device);
    fail("a bad row");
  });
  CHECK(errors == std::array<std::string, 2>{"a bad row", ""});
  CHECK(clock.seconds() < 60);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
