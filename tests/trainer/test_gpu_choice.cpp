#include <doctest/doctest.h>

#include "trainer/run/gpu_choice.h"

namespace tutti::test {
namespace {

using Names = std::vector<std::string>;

TEST_CASE("ranks that see the same GPUs take them by local rank, and then share") {
  CHECK(choose_gpus({5, {"a", "b", "c"}}) == Names{"a", "b", "c", "a", "b"});
}

TEST_CASE("ranks that each see one GPU take it, whatever their local rank") {
  CHECK(choose_gpus({Names{"b"}, Names{"a"}, Names{"b"}}) == Names{"b", "a", "b"});
}

TEST_CASE("ranks that are dealt in turn to sockets with two GPUs each do not collide") {
  const Names first{"a", "b"};
  const Names second{"c", "d"};
  CHECK(choose_gpus({first, second, first, second}) == Names{"a", "c", "b", "d"});
}

}  // namespace
}  // namespace tutti::test
