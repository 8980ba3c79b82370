#include "tests/support/devices.h"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <map>
#include <set>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/vectorize.h"

namespace tutti::test {
namespace {

using cpu::VectorLevel;

void report_if_lacking(VectorLevel level) {
  static std::set<VectorLevel> reported;
  if (level > cpu::supported_vector_level() && reported.insert(level).second) {
    MESSAGE(fmt::format("skipped: this CPU lacks {}, so its seeds run at a lower level", to_string(level)));
  }
}

std::vector<TestDevice>& registered_devices() {
  static std::vector<TestDevice> devices;
  return devices;
}

bool is_chosen(const std::string& name) {
  const char* chosen = std::getenv("TUTTI_TEST_DEVICE");
  return chosen == nullptr || name == chosen;
}

bool can_run(const TestDevice& device) {
  static std::map<std::string, bool> known;
  const auto [entry, is_new] = known.try_emplace(device.name);
  if (is_new) {
    const std::string reason = device.skip_reason();
    if (!reason.empty()) MESSAGE(fmt::format("skipped: all cases on {}: {}", device.name, reason));
    entry->second = reason.empty();
  }
  return entry->second;
}

}  // namespace

bool register_device(TestDevice device) {
  registered_devices().push_back(std::move(device));
  return true;
}

void for_each_cpu_seed(int seeds, const std::function<void(Device&, Random&)>& body) {
  constexpr std::array kLevels{VectorLevel::baseline, VectorLevel::avx2, VectorLevel::avx512};
  SoloCommunicator communicator;
  for (int seed = 0; seed < seeds; ++seed) {
    const VectorLevel wanted = kLevels.at(seed % kLevels.size());
    report_if_lacking(wanted);
    const cpu::ScopedVectorLevel level(wanted);
    const int threads = seed % 2 == 0 ? 1 : 3;
    INFO(fmt::format("cpu, seed {}, {}, {} threads", seed, to_string(cpu::vector_level()), threads));
    Random random(seed);
    body(*cpu::make_device(communicator, {"", threads, {}}), random);
  }
}

void for_each_seed(int seeds, const std::function<void(Device&, Random&)>& body) {
  if (is_chosen("cpu")) for_each_cpu_seed(seeds, body);
  SoloCommunicator communicator;
  for (const TestDevice& device : registered_devices()) {
    if (!is_chosen(device.name)) continue;
    if (!can_run(device)) {
      REQUIRE_MESSAGE(std::getenv("TUTTI_TEST_DEVICE") == nullptr,
                      "the chosen device cannot run, so nothing was checked");
      continue;
    }
    for (int seed = 0; seed < ceil_div(seeds, device.seed_divisor); ++seed) {
      INFO(fmt::format("{}, seed {}", device.name, seed));
      Random random(seed);
      body(*device.make(communicator, seed), random);
    }
  }
}

void for_each_seed_and_dtype(int seeds, const std::function<void(Device&, Random&, DType)>& body) {
  for_each_seed(seeds, [&](Device& device, const Random& random) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(fmt::format("fp{}", 8 * size_of(dtype)));
      Random copy = random;
      body(device, copy, dtype);
    }
  });
}

}  // namespace tutti::test
