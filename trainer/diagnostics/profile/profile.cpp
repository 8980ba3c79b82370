#include "trainer/diagnostics/profile/profile.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

namespace tutti {
namespace {

std::vector<OpProfile> sums_by(const Profile& profile, std::string OpProfile::*key) {
  std::map<std::string, std::size_t> places;
  std::vector<OpProfile> sums;
  for (const OpProfile& row : profile.ops) {
    if (row.pass == Pass::sync) continue;
    const auto [place, is_new] = places.try_emplace(row.*key, sums.size());
    if (is_new) sums.emplace_back().*key = row.*key;
    OpProfile& sum = sums[place->second];
    if (key == &OpProfile::layer) sum.kind = row.kind;
    sum.add(row);
  }
  return longest_first(std::move(sums));
}

}  // namespace

std::string_view to_string(Pass pass) {
  constexpr std::array kNames{"forward", "backward", "update", "sync"};
  return kNames.at(static_cast<std::size_t>(pass));
}

void OpProfile::add(const OpProfile& other, double weight) {
  calls += weight * other.calls;
  seconds += weight * other.seconds;
  flops += weight * other.flops;
  bytes += weight * other.bytes;
  team_seconds += weight * other.team_seconds;
  critical_seconds += weight * other.critical_seconds;
  if (other.longest.seconds > longest.seconds) longest = other.longest;
}

OpProfile Profile::total() const {
  OpProfile sum;
  sum.op = "all ops";
  for (const OpProfile& row : ops) {
    if (row.pass != Pass::sync) sum.add(row);
  }
  return sum;
}

void Profile::add(const std::vector<OpProfile>& rows, double weight) {
  std::map<std::tuple<Pass, std::string, std::string>, std::size_t> places;
  for (const OpProfile& row : ops) places.try_emplace({row.pass, row.layer, row.op}, places.size());
  for (const OpProfile& row : rows) {
    const auto [place, is_new] = places.try_emplace({row.pass, row.layer, row.op}, ops.size());
    if (is_new) ops.push_back({row.op, row.layer, row.kind, row.pass, {}, 0, 0, 0, 0, {}});
    OpProfile& sum = ops[place->second];
    if (sum.slow_path.empty()) sum.slow_path = row.slow_path;
    sum.add(row, weight);
  }
}

std::vector<OpProfile> longest_first(std::vector<OpProfile> rows) {
  std::erase_if(rows, [](const OpProfile& row) { return row.calls == 0; });
  std::ranges::sort(rows, std::greater(), &OpProfile::seconds);
  return rows;
}

std::vector<OpProfile> by_layer(const Profile& profile) { return sums_by(profile, &OpProfile::layer); }

std::vector<OpProfile> by_op(const Profile& profile) { return sums_by(profile, &OpProfile::op); }

}  // namespace tutti
