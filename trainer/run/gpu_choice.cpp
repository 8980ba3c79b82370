#include "trainer/run/gpu_choice.h"

#include <algorithm>

namespace tutti {

std::vector<std::string> choose_gpus(const std::vector<GpuCandidates>& by_local_rank) {
  std::vector<std::string> chosen;
  chosen.reserve(by_local_rank.size());
  const auto load = [&](const std::string& uuid) { return std::ranges::count(chosen, uuid); };
  for (const GpuCandidates& candidates : by_local_rank) chosen.push_back(std::ranges::min(candidates, {}, load));
  return chosen;
}

}  // namespace tutti
