#include <doctest/doctest.h>

#include <algorithm>
#include <new>
#include <ostream>

#include "runtime/base/error.h"
#include "runtime/comm/solo_communicator.h"

namespace tutti::test {
namespace {

// One rank of three. It hears from the others only what it is told here.
class ScriptedRank : public SoloCommunicator {
 public:
  static constexpr int kRanks = 3;

  explicit ScriptedRank(int rank, int other_failed_rank = kRanks, std::string report = "")
      : rank_(rank), other_failed_rank_(other_failed_rank), report_(std::move(report)) {}

  [[nodiscard]] RankPlace place() const override { return {rank_, kRanks, rank_, kRanks}; }
  std::int64_t minimum(std::int64_t value) override { return std::min<std::int64_t>(value, other_failed_rank_); }
  std::string broadcast(std::string text, int root) override {
    if (root == rank_) report_ = std::move(text);
    return report_;
  }

  [[nodiscard]] const std::string& report() const { return report_; }

 private:
  int rank_;
  int other_failed_rank_;
  std::string report_;
};

std::string outcome(Communicator& communicator, const std::function<void()>& work) {
  try {
    together(communicator, work);
  } catch (const JobError& error) {
    return fmt::format("{} ({})", error.what(), error.bad_input() ? "bad input" : "failure");
  }
  return "success";
}

TEST_SUITE_BEGIN("communicator");

TEST_CASE("together runs the work once, and keeps the kind and the message of its error") {
  SoloCommunicator solo;
  int runs = 0;
  CHECK(outcome(solo, [&] { ++runs; }) == "success");
  CHECK(runs == 1);
  CHECK(outcome(solo, [] { reject("no file {}", 7); }) == "no file 7 (bad input)");
  CHECK(outcome(solo, [] { fail("disk full"); }) == "disk full (failure)");
  CHECK(outcome(solo, [] { throw std::bad_alloc(); }) == "out of memory (failure)");
  CHECK_NOTHROW(agree_on_failure(solo, nullptr));
}

TEST_CASE("all ranks leave with the error of the lowest failing one") {
  const std::string expected = "on rank 1: bad label (bad input)";
  ScriptedRank lowest(1, 2);
  CHECK(outcome(lowest, [] { reject("bad label"); }) == expected);
  ScriptedRank healthy(0, 1, lowest.report());
  CHECK(outcome(healthy, [] {}) == expected);
  ScriptedRank higher(2, 1, lowest.report());
  CHECK(outcome(higher, [] { fail("disk full"); }) == expected);
}

TEST_CASE("no rank leaves if none failed") {
  ScriptedRank rank(2);
  CHECK(outcome(rank, [] {}) == "success");
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
