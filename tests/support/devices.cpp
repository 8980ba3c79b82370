#include "tests/support/devices.h"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <array>
#include <set>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/vectorize.h"
#include "runtime/device/solo_communicator.h"

namespace tutti::test {
namespace {

using cpu::VectorLevel;

// The level belongs to the process, so later tests must get it back even after an exception.
class ScopedVectorLevel {
 public:
  explicit ScopedVectorLevel(VectorLevel level) {
    static std::set<VectorLevel> reported;
    if (level > cpu::supported_vector_level() && reported.insert(level).second) {
      MESSAGE(fmt::format("skipped: this CPU lacks {}, so its seeds run at a lower level", to_string(level)));
    }
    cpu::set_vector_level(level);
  }
  ScopedVectorLevel(const ScopedVectorLevel&) = delete;
  ScopedVectorLevel& operator=(const ScopedVectorLevel&) = delete;
  ~ScopedVectorLevel() { cpu::set_vector_level(previous_); }

 private:
  VectorLevel previous_ = cpu::vector_level();
};

}  // namespace

void for_each_seed(int seeds, const std::function<void(Device&, Random&)>& body) {
  constexpr std::array kLevels{VectorLevel::baseline, VectorLevel::avx2, VectorLevel::avx512};
  SoloCommunicator communicator;
  for (int seed = 0; seed < seeds; ++seed) {
    const ScopedVectorLevel level(kLevels.at(seed % kLevels.size()));
    const int threads = seed % 2 == 0 ? 1 : 3;
    INFO(fmt::format("seed {}, {}, {} threads", seed, to_string(cpu::vector_level()), threads));
    Random random(seed);
    body(*cpu::make_device(communicator, {"", threads, {}}), random);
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
