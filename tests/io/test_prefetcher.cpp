#include <doctest/doctest.h>

#include <atomic>
#include <thread>

#include "io/loader/prefetcher.h"
#include "runtime/base/error.h"
#include "tests/trainer/small_run.h"

namespace tutti::test {
namespace {

class CountingSource : public io::BatchSource {
 public:
  std::atomic<std::int64_t> filled = 0;
  std::int64_t bad_batch = -1;

  [[nodiscard]] io::Batch make_batch(Device& /*device*/) const override { return {}; }

  void fill(std::int64_t index, io::Batch& batch) override {
    if (index == bad_batch) reject("batch {} is bad", index);
    batch.positions = {index, index + 1};
    ++filled;
  }
};

TEST_CASE("the prefetcher fills its ring unasked, in order, and never a batch that is in use") {
  SoloCommunicator alone;
  const auto device = make_cpu(alone);
  for (const std::int64_t depth : {1, 2, 8}) {
    CountingSource source;
    io::Prefetcher prefetcher(source, depth, *device);
    for (std::int64_t index = 0; index < 50; ++index) {
      const io::Batch& batch = prefetcher.front();
      while (source.filled < index + depth) std::this_thread::yield();
      CHECK(source.filled == index + depth);
      CHECK(batch.positions.begin == index);
      prefetcher.pop();
    }
  }
}

TEST_CASE("a loader's error comes with its batch, after the good ones") {
  SoloCommunicator alone;
  const auto device = make_cpu(alone);
  CountingSource source;
  source.bad_batch = 3;
  io::Prefetcher prefetcher(source, 8, *device);
  for (std::int64_t index = 0; index < 3; ++index) {
    CHECK(prefetcher.front().positions.begin == index);
    prefetcher.pop();
  }
  CHECK_THROWS_WITH_AS(prefetcher.front(), "batch 3 is bad", InputError);
}

}  // namespace
}  // namespace tutti::test
