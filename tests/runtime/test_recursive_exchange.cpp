#include <doctest/doctest.h>

#include <numeric>
#include <vector>

#include "runtime/comm/recursive_exchange.h"
#include "runtime/comm/route.h"

namespace tutti::test {
namespace {

using Terms = std::vector<std::int64_t>;
using Swap = RecursiveExchange::Swap;

// All members of an exchange, in one process.
struct Ring {
  std::vector<RecursiveExchange> plans;
  std::vector<Terms> values;
  std::int64_t count;
  std::int64_t room;
  std::int64_t messages = 0;  // of member 0
  std::int64_t sent = 0;      // by all

  Ring(std::int64_t count, int members, std::int64_t room) : count(count), room(room) {
    for (int member = 0; member < members; ++member) {
      plans.emplace_back(count, member, members, room);
      Terms& terms = values.emplace_back(count);
      for (std::int64_t i = 0; i < count; ++i) terms[i] = (i + 1) * (std::int64_t{member} * member + 1);
    }
  }

  void play(bool adds) {
    std::vector<std::vector<std::vector<Swap>>> rounds(plans.size());
    for (std::size_t member = 0; member < plans.size(); ++member) {
      const auto note = [&](const RecursiveExchange::Round& round) {
        REQUIRE(round.slot * std::ssize(round.swaps) <= room);
        for (const Swap& swap : round.swaps) REQUIRE(swap.sent.size() <= round.slot);
        rounds[member].emplace_back(round.swaps.begin(), round.swaps.end());
      };
      adds ? plans[member].scatter(note) : plans[member].gather(note);
      REQUIRE(rounds[member].size() == rounds[0].size());
    }
    for (std::size_t round = 0; round < rounds[0].size(); ++round) {
      const std::vector<Terms> before = values;
      messages += std::ssize(rounds[0][round]);
      for (std::size_t member = 0; member < plans.size(); ++member) {
        for (std::size_t index = 0; index < rounds[member][round].size(); ++index) {
          const Swap& own = rounds[member][round][index];
          const Swap& theirs = rounds[own.from][round][index];
          REQUIRE((std::cmp_equal(theirs.to, member) && theirs.sent.size() == own.received.size()));
          sent += own.sent.size();
          for (std::int64_t i = 0; i < own.received.size(); ++i) {
            std::int64_t& value = values[member][(own.received.begin + i) % count];
            value = (adds ? value : 0) + before[own.from][(theirs.sent.begin + i) % count];
          }
        }
      }
    }
  }
};

void check_sum(std::int64_t count, int members, std::int64_t room) {
  INFO(count, " values, ", members, " members, room for ", room);
  Ring ring(count, members, room);
  Terms sum(count);
  for (const Terms& terms : ring.values) std::ranges::transform(sum, terms, sum.begin(), std::plus());
  ring.play(true);
  for (int member = 0; member < members; ++member) {
    const Range part = ring.plans[member].own_part();
    if (count % members == 0 && count > 0) CHECK(part.begin == member * part.size());
    CHECK(std::equal(sum.begin() + part.begin, sum.begin() + part.end, ring.values[member].begin() + part.begin));
  }
  ring.play(false);
  CHECK(std::ranges::count(ring.values, sum) == members);
  CHECK(ring.sent == 2 * count * (members - 1));
}

TEST_SUITE_BEGIN("recursive exchange");

TEST_CASE("any number of members add up, in as few values as a ring sends") {
  for (const int members : {1, 2, 3, 4, 5, 6, 7, 9, 13, 16, 17, 31, 64, 65}) {
    for (const std::int64_t count : {0, 1, 3 * members, 16 * members + 5}) check_sum(count, members, 100);
  }
  check_sum(1021, 1021, 4096);
}

TEST_CASE("the messages of a member grow with the logarithm of their number") {
  for (const auto& [members, messages] : {std::pair{4, 6}, {16, 12}, {64, 18}, {256, 24}}) {
    Ring ring(members, members, 4096);
    ring.play(true);
    ring.play(false);
    CHECK(ring.messages == messages);
  }
}

TEST_CASE("the lanes carry each value once, and under a scatter each member's part stays its own") {
  constexpr int kMembers = 5;
  constexpr std::int64_t kPart = 40;
  for (const Transfer::Kind kind : {Transfer::Kind::all_reduce, Transfer::Kind::reduce_scatter}) {
    for (const int lanes : {1, 2, 4}) {
      std::vector<int> carried(kMembers * kPart);
      for (int lane = 0; lane < lanes; ++lane) {
        const Strand strand({kind, nullptr, kMembers * kPart}, kMembers, lane, lanes);
        const std::int64_t first = strand.count / 3;
        strand.for_each_run({first, first + strand.count},
                            [&](std::int64_t place, std::int64_t done, std::int64_t length) {
                              for (std::int64_t i = 0; i < length; ++i) ++carried.at(place + i);
                              if (kind == Transfer::Kind::all_reduce) return;
                              CHECK(place / kPart == (first + done) % strand.count / (strand.count / kMembers));
                            });
      }
      CHECK(std::ranges::count(carried, 1) == kMembers * kPart);
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
