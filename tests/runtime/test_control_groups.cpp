#include <doctest/doctest.h>

#include <fstream>

#include "runtime/base/control_groups.h"
#include "tests/io/scratch_folder.h"

namespace tutti::test {
namespace {

TEST_SUITE_BEGIN("base");

std::optional<std::size_t> memory_left(const char* membership,
                                       std::initializer_list<std::pair<const char*, const char*>> files) {
  const ScratchFolder folder;
  std::ofstream(folder.file("cgroup")) << membership;
  for (const auto& [name, text] : files) {
    create_directories(std::filesystem::path(folder.file(name)).parent_path());
    std::ofstream(folder.file(name)) << text;
  }
  return ControlGroups{folder.file("cgroup"), folder.file("")}.memory_left();
}

TEST_CASE("version 2: the tightest group above the task counts, less its use without cached files") {
  CHECK(memory_left(
            "0::/job/step/task\n",
            {{"job/memory.max", "1000\n"},
             {"job/memory.current", "900\n"},
             {"job/memory.stat", "file 650\nshmem 150\nactive_file 200\ninactive_file 300\nslab_reclaimable 50\n"},
             {"job/step/memory.max", "800\n"},
             {"job/step/memory.current", "100\n"},
             {"job/step/task/memory.max", "max\n"}}) == 650U);
  CHECK(memory_left("0::/job\n",
                    {{"job/memory.max", "max"}, {"job/memory.high", "500"}, {"job/memory.current", "600"}}) == 0U);
  CHECK(!memory_left("0::/job\n", {{"job/memory.max", "max"}, {"job/memory.current", "600"}}));
}

TEST_CASE("version 1: the use is that of all groups below, and a container still learns of a limit above it") {
  CHECK(memory_left("5:cpu:/other\n4:memory:/job/step\n0::/\n",
                    {{"memory/job/memory.limit_in_bytes", "1000"},
                     {"memory/job/memory.usage_in_bytes", "900"},
                     {"memory/job/memory.stat", "inactive_file 0\ntotal_active_file 200\ntotal_inactive_file 300\n"},
                     {"memory/job/step/memory.limit_in_bytes", "9223372036854771712"}}) == 600U);
  CHECK(memory_left("4:memory:/hidden/box\n", {{"memory/memory.limit_in_bytes", "9223372036854771712"},
                                               {"memory/memory.usage_in_bytes", "100"},
                                               {"memory/memory.stat", "hierarchical_memory_limit 400\n"}}) == 300U);
}

}  // namespace
}  // namespace tutti::test
