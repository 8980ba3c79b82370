#include <doctest/doctest.h>

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "runtime/cpu/id_groups.h"
#include "runtime/cpu/threads.h"
#include "tests/support/devices.h"

namespace tutti::test {
namespace {

using Cuts = std::multimap<std::int64_t, std::int64_t>;

Cuts pieces_of(std::int64_t count, std::int64_t grain, std::int64_t piece) {
  Cuts cuts;
  std::mutex mutex;
  cpu::parallel_pieces(count, grain, piece, [&](Range range, int /*thread*/) {
    const std::scoped_lock lock(mutex);
    cuts.emplace(range.begin, range.end);
  });
  return cuts;
}

TEST_SUITE_BEGIN("cpu threads");

TEST_CASE("pieces cover the range once, and are cut the same way each time") {
  for (int seed = 0; seed < 60; ++seed) {
    INFO("seed ", seed);
    Random random(seed);
    cpu::start_threads(random.pick<int>({1, 2, 7}));
    const std::int64_t count = random.pick({0, 1, 13, 1000});
    const std::int64_t grain = random.between(1, 9);
    const std::int64_t piece = grain * random.between(1, 5);
    const Cuts cuts = pieces_of(count, grain, piece);
    std::int64_t reached = 0;
    for (const auto& [begin, end] : cuts) {
      REQUIRE(begin == reached);
      REQUIRE(begin % grain == 0);
      REQUIRE(end - begin <= piece);
      reached = end;
    }
    CHECK(reached == count);
    CHECK(pieces_of(count, grain, piece) == cuts);
  }
}

TEST_CASE("the others finish the part of a thread that stands still") {
  constexpr int kPieces = 30;
  cpu::start_threads(3);
  std::atomic<int> done = 0;
  int done_meanwhile = 0;
  cpu::parallel_pieces(kPieces, 1, 1, [&](Range range, int /*thread*/) {
    if (range.begin == 0) {
      for (int naps = 0; done < kPieces - 1 && naps < 30000; ++naps) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      done_meanwhile = done;
    }
    ++done;
  });
  CHECK(done_meanwhile == kPieces - 1);
}

TEST_CASE("each row has one owner, even if the ranks' thread counts differ") {
  using Places = std::multimap<std::int64_t, std::vector<std::uint32_t>>;
  for (int seed = 0; seed < 30; ++seed) {
    INFO("seed ", seed);
    Random random(seed);
    const std::int64_t rows = random.pick({1, 40, 5000, 100000000});
    std::vector<std::int32_t> ids(random.pick({1, 9, 700}));
    Places expected;
    for (std::uint32_t place = 0; place < ids.size(); ++place) {
      ids[place] = static_cast<std::int32_t>(random.between(-1, rows - 1));
      if (ids[place] < 0) continue;
      if (!expected.contains(ids[place])) expected.insert({ids[place], {}});
      expected.find(ids[place])->second.push_back(place);
    }
    Places found;
    const int ranks = random.pick<int>({1, 2, 3});
    for (int rank = 0; rank < ranks; ++rank) {
      const int threads = random.pick<int>({1, 2, 5});
      std::vector<std::byte> workspace(cpu::IdGroups::workspace_bytes(std::ssize(ids), threads));
      std::vector<cpu::IdGroups> of_thread;
      of_thread.reserve(threads);
      // Last first, so that one which overran its room would spoil another.
      for (int thread = threads - 1; thread >= 0; --thread) {
        of_thread.emplace_back(ids, rows, workspace.data(), cpu::IdGroups::Owner{rank, ranks, thread, threads});
      }
      for (const cpu::IdGroups& groups : of_thread) {
        for (std::int64_t group = 0; group < groups.size(); ++group) {
          auto& places = found.insert({groups.id(group), {}})->second;
          const Range entries = groups.entries(group);
          for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) places.push_back(groups.place(entry));
        }
      }
    }
    CHECK(found == expected);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
