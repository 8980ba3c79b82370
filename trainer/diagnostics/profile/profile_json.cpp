#include "trainer/diagnostics/profile/profile_json.h"

#include <nlohmann/json.hpp>

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json giga_or_null(double rate) { return rate > 0 ? Json(rate / 1e9) : Json(); }

Json figures(const ProfileSummary& summary, const OpProfile& row) {
  const Rates rates = summary.rates(row);
  return {{"layer", row.layer},
          {"kind", row.kind},
          {"calls", std::llround(row.calls)},
          {"total_ms", 1000 * row.seconds},
          {"mean_ms", 1000 * row.seconds / row.calls},
          {"share", or_null(rates.share)},
          {"gflops", or_null(rates.gflops)},
          {"gb_per_s", or_null(rates.gb_per_s)},
          {"of_peak", or_null(rates.of_peak)}};
}

}  // namespace

std::string json_text(std::string_view text) { return dump(text); }

std::string to_json(const ProfileSummary& summary) {
  const Profile& profile = summary.profile;
  Json ops = Json::array();
  for (const OpProfile& row : longest_first(profile.ops)) {
    Json& op = ops.emplace_back(Json{{"op", row.op}, {"pass", to_string(row.pass)}});
    op.update(figures(summary, row));
    op["slow_path"] = row.slow_path.empty() ? Json() : Json(row.slow_path);
    op["longest"] = {
        {"ms", 1000 * row.longest.seconds}, {"rank", row.longest.rank}, {"iteration", row.longest.iteration}};
  }
  Json layers = Json::array();
  for (const OpProfile& row : by_layer(profile)) layers.push_back(figures(summary, row));
  const Json all{{"ranks", summary.ranks},
                 {"first_iteration", profile.first_iteration},
                 {"iterations", profile.iterations},
                 {"compute_ms", 1000 * profile.compute_seconds},
                 {"iteration_ms", 1000 * profile.iteration_seconds},
                 {"coverage", summary.coverage()},
                 {"peak_gflops", giga_or_null(summary.peak.flops)},
                 {"peak_gb_per_s", giga_or_null(summary.peak.bytes)},
                 {"slow_op_ms", summary.slow_op_ms},
                 {"ops", ops},
                 {"layers", layers}};
  return dump(all, 1) + "\n";
}

// MessagePack, unlike JSON, carries any bytes in a name.
std::string pack(const Profile& profile) {
  Json ops = Json::array();
  for (const OpProfile& row : profile.ops) {
    ops.push_back({row.op, row.layer, row.kind, row.pass, row.slow_path, row.calls, row.seconds, row.flops, row.bytes,
                   row.longest.seconds, row.longest.iteration, row.longest.rank});
  }
  std::string text;
  Json::to_msgpack(
      {profile.first_iteration, profile.iterations, profile.compute_seconds, profile.iteration_seconds, ops}, text);
  return text;
}

Profile unpack_profile(const std::string& text) {
  const auto read = [](const Json& list, auto&... fields) {
    std::size_t index = 0;
    (list.at(index++).get_to(fields), ...);
  };
  const Json all = Json::from_msgpack(text);
  Profile profile;
  read(all, profile.first_iteration, profile.iterations, profile.compute_seconds, profile.iteration_seconds);
  for (const Json& op : all.back()) {
    OpProfile& row = profile.ops.emplace_back();
    read(op, row.op, row.layer, row.kind, row.pass, row.slow_path, row.calls, row.seconds, row.flops, row.bytes,
         row.longest.seconds, row.longest.iteration, row.longest.rank);
  }
  return profile;
}

}  // namespace tutti
