#include <doctest/doctest.h>

#include "runtime/cpu/placement.h"

namespace tutti::test {
namespace {

using cpu::Cores;
using cpu::fair_threads;
using cpu::NodeCores;
using cpu::placement_notes;

NodeCores node_of(std::vector<Cores> masks, int allowed, std::optional<double> quota = {}) {
  return {std::move(masks), allowed, quota};
}

bool only_note_says(const std::vector<std::string>& notes, const char* text) {
  return notes.size() == 1 && notes[0].find(text) != std::string::npos;
}

TEST_SUITE_BEGIN("cpu placement");

TEST_CASE("a rank takes its own cores, and its part of the shared ones") {
  const NodeCores apart = node_of({{0, 1, 2}, {3}}, 4);
  CHECK(fair_threads(apart, 0) == 3);
  CHECK(fair_threads(apart, 1) == 1);
  const NodeCores overlapping = node_of({{0, 1, 2, 3}, {2, 3}}, 4);
  CHECK(fair_threads(overlapping, 0) == 3);
  CHECK(fair_threads(overlapping, 1) == 1);
  // Six thirds add up to just under 2.
  CHECK(fair_threads(node_of(std::vector(3, Cores{0, 1, 2, 3, 4, 5}), 6), 2) == 2);
  CHECK(fair_threads(node_of(std::vector(2, Cores{0, 1, 2}), 3), 0) == 1);
}

TEST_CASE("a CPU quota caps the threads, but a rank always has one") {
  CHECK(fair_threads(node_of({{0, 1, 2, 3}, {4, 5, 6, 7}}, 8, 4.5), 0) == 2);
  CHECK(fair_threads(node_of({{0, 1}}, 2, 16), 0) == 2);
  CHECK(fair_threads(node_of({{0, 1}}, 2, 0.5), 0) == 1);
  CHECK(fair_threads(node_of({{0}, {0}, {0}}, 1), 1) == 1);
}

TEST_CASE("notes name idle and shared cores, and nothing else") {
  CHECK(placement_notes(node_of({{0, 1}, {2, 3}}, 4), 4).empty());
  CHECK(placement_notes(node_of({{0}, {1}}, 64, 2), 2).empty());
  CHECK(only_note_says(placement_notes(node_of({{0}, {1}}, 8), 2), "2 of its 8 cores"));
  CHECK(only_note_says(placement_notes(node_of({{0, 1}, {0, 1}}, 2), 4), "4 threads on 2 cores"));
  CHECK(only_note_says(placement_notes(node_of({{0}, {0}}, 1), 2), "2 threads on 1 core,"));
  CHECK(placement_notes(node_of({{0}, {0}}, 8), 2).size() == 2);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
