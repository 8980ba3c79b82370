#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <thread>

#include "runtime/base/error.h"
#include "runtime/base/range.h"
#include "runtime/base/stopwatch.h"
#include "runtime/comm/solo_communicator.h"
#include "runtime/ops/collectives.h"
#include "tests/cuda/stand_in/modules.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

struct Meeting {
  std::barrier<> barrier;
  std::vector<std::string> texts;

  explicit Meeting(int ranks) : barrier(ranks), texts(ranks) {}
};

// One of some ranks that are threads.
class ThreadRank : public SoloCommunicator {
 public:
  ThreadRank(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  [[nodiscard]] RankPlace place() const override {
    const auto ranks = static_cast<int>(meeting_.texts.size());
    return {rank_, ranks, rank_, ranks};
  }
  std::string broadcast(std::string text, int root) override { return gather_on_node(text)[root]; }

  std::int64_t minimum(std::int64_t value) override {
    for (const std::string& text : gather_on_node(std::to_string(value)))
      value = std::min<std::int64_t>(value, std::stoll(text));
    return value;
  }

  void sum(void* values, std::int64_t count, DType dtype) override {
    const std::vector<std::string> terms = gather_on_node({static_cast<char*>(values), count * size_of(dtype)});
    with_float_type(dtype, [&]<class T>(T) {
      T* sums = static_cast<T*>(values);
      std::fill_n(sums, count, 0);
      for (const std::string& term : terms) {
        for (std::int64_t i = 0; i < count; ++i) sums[i] += reinterpret_cast<const T*>(term.data())[i];
      }
    });
  }

  void gather(std::byte* all, std::size_t bytes) override {
    char* next = reinterpret_cast<char*>(all);
    for (const std::string& part : gather_on_node({next + rank_ * bytes, bytes})) next += part.copy(next, bytes);
  }

  std::vector<std::string> gather_on_node(const std::string& text) override {
    meeting_.texts.at(rank_) = text;
    meeting_.barrier.arrive_and_wait();
    std::vector<std::string> texts = meeting_.texts;
    meeting_.barrier.arrive_and_wait();
    return texts;
  }

 private:
  Meeting& meeting_;
  int rank_;
};

// What each rank threw, if anything.
std::vector<std::string> on_ranks(int ranks, const std::function<void(Communicator&, int)>& body) {
  const ScopedVariable gpus("TUTTI_STAND_IN_GPUS", std::to_string(ranks).c_str());
  Meeting meeting(ranks);
  std::vector<std::string> errors(ranks);
  const auto run = [&](int rank) {
    ThreadRank communicator(meeting, rank);
    try {
      body(communicator, rank);
    } catch (const std::exception& error) {
      errors.at(rank) = error.what();
    }
  };
  std::vector<std::jthread> others;
  for (int rank = 1; rank < ranks; ++rank) others.emplace_back(run, rank);
  run(0);
  others.clear();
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

// fp32 holds any sum of a few of these exactly, and bf16 hardly any.
Values terms_of(int rank, std::int64_t count) {
  Values terms(count);
  for (std::int64_t i = 0; i < count; ++i)
    terms[i] = static_cast<double>((i * (2 * rank + 7) + std::int64_t{311} * rank) % 4099 - 1000) / 8;
  return terms;
}

// The three collectives in one graph. All sums are exact but for the roundings that `as_bf16` asks for.
void check_collectives(Device& device, RankPlace place, DType dtype, bool as_bf16, std::int64_t count) {
  const auto parted = round_up<std::int64_t>(count, place.ranks);
  Rig rig(device, dtype);
  const auto add = [&](auto op, std::int64_t values, bool compresses) {
    op.as_bf16 = compresses;
    const TensorId x = rig.input(rig.type({values}), terms_of(place.rank, values));
    rig.graph().add_node(make_op<decltype(op)>(op), {}, {x});
    return x;
  };
  // The first needs less room on the wire than the second.
  const TensorId single = add(ops::AllReduce(), 1, as_bf16);
  const TensorId whole = add(ops::AllReduce(), count, as_bf16);
  const TensorId scattered = add(ops::ReduceScatter(), parted, as_bf16);
  const TensorId gathered = add(ops::GatherParts(), parted, false);
  rig.run();

  const auto sent = [&](const Values& values) {
    return as_bf16 && dtype == DType::f32 ? rounded_to_bf16(values) : values;
  };
  const auto part = [&](const Values& values, int rank) {
    const Range range = share_of(parted, rank, place.ranks);
    return slice(values, range.begin, range.end);
  };
  Values sum(parted);
  const Values all_parts = rig.read(gathered);
  for (int rank = 0; rank < place.ranks; ++rank) {
    const Values terms = terms_of(rank, parted);
    sum = add_scaled(sum, 1, sent(terms));
    CHECK(part(all_parts, rank) == part(terms, rank));
  }
  CHECK(rig.read(single) == sent({sum[0]}));
  CHECK(rig.read(whole) == sent(slice(sum, 0, count)));
  CHECK(sent(part(rig.read(scattered), place.rank)) == sent(part(sum, place.rank)));
}

TEST_SUITE_BEGIN("cuda collectives");

TEST_CASE("two ranks add up, through NCCL or through the host") {
  for (const bool use_nccl : {true, false}) {
    const auto errors = on_ranks(2, [&](Communicator& communicator, int rank) {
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

TEST_CASE("three ranks add up, scatter and gather, also as bf16, through NCCL or through the host") {
  for (const bool use_nccl : {true, false}) {
    const auto errors = on_ranks(3, [&](Communicator& communicator, int) {
      const auto device = open(communicator, 60, use_nccl);
      for (const std::int64_t count : {2, 97, 3001}) {
        for (const DType dtype : {DType::f32, DType::f64}) {
          for (const bool as_bf16 : {false, true})
            check_collectives(*device, communicator.place(), dtype, as_bf16, count);
        }
      }
    });
    CHECK(errors == std::vector<std::string>(3));
  }
}

TEST_CASE("six ranks add up as bf16 in two levels") {
  const auto errors = on_ranks(6, [&](Communicator& communicator, int rank) {
    const auto device = open(communicator, 60);
    Rig rig(*device, DType::f32);
    // bf16 holds every sum of these.
    Values terms(100);
    Values sum(terms.size());
    for (std::size_t i = 0; i < terms.size(); ++i) {
      terms[i] = static_cast<double>(i % 5 << static_cast<unsigned>(rank));
      sum[i] = static_cast<double>(i % 5 * 63);
    }
    const TensorId x = rig.input(rig.type({100}), terms);
    ops::AllReduce op;
    op.as_bf16 = true;
    rig.graph().add_node(make_op<ops::AllReduce>(op), {}, {x});
    rig.run();
    CHECK(rig.read(x) == sum);
  });
  CHECK(errors == std::vector<std::string>(6));
}

TEST_CASE("a device that one rank cannot open fails on both") {
  const auto errors = on_ranks(
      2, [](Communicator& communicator, int rank) { stand_in_module().open(communicator, {.index = 5 * rank}, {}); });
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
    const auto errors = on_ranks(2, [&](Communicator& communicator, int) {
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
  const auto errors = on_ranks(2, [](Communicator& communicator, int rank) {
    const auto device = open(communicator, 120);
    if (rank == 1) return;
    const QueuedSum sum(*device);
    fail("a bad row");
  });
  CHECK(errors == std::vector<std::string>{"a bad row", ""});
  CHECK(clock.seconds() < 60);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
