#pragma once

#include <array>
#include <functional>
#include <span>

#include "runtime/base/range.h"

namespace tutti {

// The messages of a reduce-scatter by recursive halving, and of an all-gather by recursive doubling, in radix 4.
//
// The members stand in a ring, and each owns a part of the values. At first a member holds terms of all parts. At each
// level it keeps a quarter of those that it holds, from its own on, and hands the others to three members further
// round. The all-gather goes the same way back. So for any number of members, each sends as few bytes as it would round
// a ring, in a number of levels that grows with the logarithm.
class RecursiveExchange {
 public:
  static constexpr int kRadix = 4;

  // Values from the count on are those from 0 on again.
  struct Swap {
    int to = 0;
    Range sent;
    int from = 0;
    Range received;
  };

  // Messages that are under way together. All members have as many rounds, though a message may be empty.
  struct Round {
    std::span<const Swap> swaps;
    std::int64_t slot;  // no message is longer
    bool adds;          // what arrives, in the swaps' order. If not, all send the start of what the first one sends
  };

  // A round sends at most `room` values, and receives at most as many.
  RecursiveExchange(std::int64_t count, int member, int members, std::int64_t room)
      : count_(count), member_(member), members_(members), room_(room) {}

  [[nodiscard]] static int levels(int members) { return members > 1 ? 1 + levels(ceil_div(members, kRadix)) : 0; }

  [[nodiscard]] Range own_part() const { return parts(member_, 1); }

  template <class Visit>
  void scatter(Visit visit) const {
    for (int level = 0; level < levels(members_); ++level) visit_level(level, true, std::ref(visit));
  }

  template <class Visit>
  void gather(Visit visit) const {
    for (int level = levels(members_) - 1; level >= 0; --level) visit_level(level, false, std::ref(visit));
  }

 private:
  [[nodiscard]] Range parts(int first, int number) const;
  void visit_level(int level, bool adds, const std::function<void(const Round&)>& visit) const;

  std::int64_t count_;
  int member_;
  int members_;
  std::int64_t room_;
};

}  // namespace tutti
