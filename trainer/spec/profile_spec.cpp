#include "trainer/spec/profile_spec.h"

namespace tutti {

std::optional<ProfileSpec> read_profile(const Setting& run) {
  const std::optional<Setting> profile = run.find("profile");
  if (!profile) return std::nullopt;
  profile->value().expand_scalar("enabled");
  profile->allow({"enabled", "slow_op_ms", "trace_from", "trace_iterations", "threads"});
  const bool enabled = profile->get("enabled", "true").boolean();
  ProfileSpec spec{profile->get("slow_op_ms", "1000").number(kPositive),
                   profile->get("trace_from", "1").integer(1, std::numeric_limits<std::int64_t>::max()),
                   profile->get("trace_iterations", "50").integer(1), std::nullopt};
  if (const auto threads = profile->find("threads")) spec.threads = static_cast<int>(threads->integer(1, 1024));
  return enabled ? std::optional(spec) : std::nullopt;
}

}  // namespace tutti
