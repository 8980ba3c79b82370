#include <doctest/doctest.h>

#include <algorithm>
#include <vector>

#include "runtime/comm/attendance.h"

namespace tutti::test {
namespace {

TEST_SUITE_BEGIN("attendance");

TEST_CASE("of a thousand missing ranks, the message names few, and first the one at fault") {
  std::vector<Attendance> ranks(1024);
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    ranks[rank].status.rank = rank;
    ranks[rank].answered = rank != 1000;
  }
  ranks[0].status.waited = 2;
  const std::string message = judge_attendance(ranks, 1).value_or("");
  CHECK(message.find("ranks:\n  rank 1000 on ") != std::string::npos);
  CHECK(message.find("\n  and 991 more\n") != std::string::npos);
  CHECK(std::ranges::count(message, '\n') == 34);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
