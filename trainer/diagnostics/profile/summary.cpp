#include "trainer/diagnostics/profile/summary.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <span>
#include <tuple>

#include "io/files/unicode.h"
#include "runtime/base/text.h"
#include "runtime/comm/collect.h"

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;
using Cells = std::array<std::string, 8>;
using Namer = std::string (*)(const OpProfile&);

constexpr std::size_t kMostRows = 20;

std::string layer_name(const OpProfile& row) {
  return io::printable(row.layer) + (row.kind.empty() ? "" : " (" + row.kind + ")");
}

std::string op_name(const OpProfile& row) { return row.op; }

std::string full_name(const OpProfile& row) {
  return fmt::format("{} {} {}", row.op, row.kind.empty() ? "in" : "of layer", io::printable(row.layer));
}

std::string figure(std::optional<double> value) { return value ? fmt::format("{:.1f}", *value) : ""; }
std::string percent(std::optional<double> part) { return part ? fmt::format("{:.1f}%", 100 * *part) : ""; }

// The rows after the first `most` become one.
void add_section(std::vector<Cells>& table, const ProfileSummary& summary, const char* title,
                 const std::vector<OpProfile>& rows, Namer name_of, std::size_t most = kMostRows) {
  if (rows.empty()) return;
  const auto add = [&](std::string name, const OpProfile& row) {
    const Rates rates = summary.rates(row);
    table.push_back({std::move(name), fmt::format("{:.0f}", row.calls), fmt::format("{:.2f}", 1000 * row.seconds),
                     fmt::format("{:.4f}", 1000 * row.seconds / row.calls), percent(rates.share), figure(rates.gflops),
                     figure(rates.gb_per_s), percent(rates.of_peak)});
  };
  table.emplace_back();
  table.push_back({title, "calls", "total ms", "mean ms"});
  if (rows.front().pass != Pass::sync) {
    std::ranges::copy(std::array{"share", "GFLOP/s", "GB/s", "of peak"}, table.back().begin() + 4);
  }
  const std::size_t shown = rows.size() > most + 1 ? most : rows.size();
  OpProfile rest;
  rest.pass = rows.front().pass;
  for (const OpProfile& row : std::span(rows).first(shown)) add(name_of(row), row);
  for (const OpProfile& row : std::span(rows).subspan(shown)) rest.add(row);
  if (shown < rows.size()) add(fmt::format("{} more", rows.size() - shown), rest);
}

void add_balance(std::vector<Cells>& table, const ProfileSummary& summary) {
  std::vector<OpProfile> rows = by_op(summary.profile);
  std::ranges::sort(rows, std::greater(), [&](const OpProfile& row) { return summary.rates(row).imbalance; });
  rows.resize(std::min(rows.size(), kMostRows / 2));
  rows.push_back(summary.profile.total());
  table.emplace_back();
  table.push_back({fmt::format("op, on {} threads", summary.profile.threads), "largest part", "imbalance"});
  for (const OpProfile& row : rows) {
    const Rates rates = summary.rates(row);
    table.push_back({row.op, percent(rates.largest_part), percent(rates.imbalance)});
  }
}

void lay_out(const std::vector<Cells>& table, std::vector<std::string>& lines) {
  std::array<std::size_t, Cells().size()> widths{};
  for (const Cells& cells : table) {
    for (std::size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  for (const Cells& cells : table) {
    std::string& line = lines.emplace_back(fmt::format("{:<{}}", cells[0], widths[0]));
    for (std::size_t i = 1; i < cells.size(); ++i) line += fmt::format("  {:>{}}", cells[i], widths[i]);
    line.erase(line.find_last_not_of(' ') + 1);
  }
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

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
          {"of_peak", or_null(rates.of_peak)},
          {"largest_part", or_null(rates.largest_part)},
          {"imbalance", or_null(rates.imbalance)}};
}

// What a rank sends of a row.
template <class Row>
auto fields_of(Row& row) {
  return std::tie(row.op, row.layer, row.kind, row.pass, row.slow_path, row.calls, row.seconds, row.flops, row.bytes,
                  row.longest.seconds, row.longest.iteration, row.longest.rank, row.team_seconds, row.critical_seconds);
}

// MessagePack, unlike JSON, carries any bytes in a name.
std::string pack(const std::vector<OpProfile>& rows) {
  Json lists = Json::array();
  for (const OpProfile& row : rows) lists.push_back(fields_of(row));
  std::string text;
  Json::to_msgpack(lists, text);
  return text;
}

std::vector<OpProfile> unpack(std::span<const char> text) {
  std::vector<OpProfile> rows;
  for (const Json& list : Json::from_msgpack(text.begin(), text.end())) {
    auto value = list.begin();
    std::apply([&](auto&... fields) { ((value++)->get_to(fields), ...); }, fields_of(rows.emplace_back()));
  }
  return rows;
}

}  // namespace

ProfileSummary summarize(Communicator& communicator, const Profile& own, Peak own_peak, double slow_op_ms) {
  const RankPlace place = communicator.place();
  std::array means{own.compute_seconds, own.iteration_seconds, own_peak.flops, own_peak.bytes};
  communicator.sum(means.data(), means.size(), DType::f64);
  for (double& sum : means) sum /= place.ranks;
  Profile mean{own.first_iteration, own.iterations, means[0], means[1], {}, own.threads};
  collect_on_first_rank(communicator, pack(own.ops),
                        [&](std::span<const char> packed) { mean.add(unpack(packed), 1.0 / place.ranks); });
  return {place.ranks, std::move(mean), {means[2], means[3]}, slow_op_ms};
}

Rates ProfileSummary::rates(const OpProfile& row) const {
  Rates rates;
  if (row.pass == Pass::sync) return rates;
  if (profile.compute_seconds > 0) rates.share = row.seconds / profile.compute_seconds;
  const auto rate = [&](double amount, double best) -> std::optional<double> {
    if (amount <= 0 || row.seconds <= 0) return std::nullopt;
    if (best > 0) rates.of_peak = std::max(rates.of_peak.value_or(0), amount / row.seconds / best);
    return amount / row.seconds / 1e9;
  };
  rates.gflops = rate(row.flops, peak.flops);
  rates.gb_per_s = rate(row.bytes, peak.bytes);
  if (row.team_seconds > 0) {
    rates.largest_part = row.critical_seconds / row.team_seconds;
    rates.imbalance = (row.critical_seconds - row.team_seconds / profile.threads) / profile.total().critical_seconds;
  }
  return rates;
}

std::vector<std::string> ProfileSummary::table() const {
  const auto giga = [](double rate) { return rate > 0 ? figure(rate / 1e9) : "unknown"; };
  std::vector<std::string> lines{
      "", fmt::format("profile of iterations {} to {}{}; measured peak of a rank: {} GFLOP/s, {} GB/s from memory",
                      profile.first_iteration, profile.first_iteration + profile.iterations - 1,
                      ranks > 1 ? fmt::format(", as the mean of {} ranks", ranks) : "", giga(peak.flops),
                      giga(peak.bytes))};
  std::vector<OpProfile> ops;
  std::vector<OpProfile> collectives;
  for (const OpProfile& row : longest_first(profile.ops)) (row.pass == Pass::sync ? collectives : ops).push_back(row);
  std::vector<Cells> table;
  add_section(table, *this, "op", by_op(profile), op_name);
  add_section(table, *this, "layer", by_layer(profile), layer_name);
  add_section(table, *this, "op and layer", ops, full_name, kMostRows / 2);
  add_section(table, *this, "collective", collectives, full_name, kMostRows / 2);
  if (profile.threads > 0) add_balance(table, *this);
  lay_out(table, lines);
  lines.emplace_back();
  lines.push_back(fmt::format("the ops cover {} of compute time, which is {:.2f} ms of {:.2f} ms an iteration",
                              percent(coverage()),
                              1000 * profile.compute_seconds / static_cast<double>(profile.iterations),
                              1000 * profile.iteration_seconds / static_cast<double>(profile.iterations)));
  return lines;
}

std::vector<std::string> ProfileSummary::warnings() const {
  constexpr std::size_t kMostWarnings = 5;
  std::vector<OpProfile> slow = profile.ops;
  std::erase_if(slow, [&](const OpProfile& row) { return 1000 * row.longest.seconds <= slow_op_ms; });
  std::ranges::sort(slow, std::greater(), [](const OpProfile& row) { return row.longest.seconds; });
  std::vector<std::string> lines;
  for (const OpProfile& row : slow) {
    if (lines.size() == kMostWarnings) {
      lines.push_back(fmt::format("{} more ops took longer than profile.slow_op_ms", slow.size() - kMostWarnings));
      break;
    }
    lines.push_back(fmt::format("{} took {:.3f} ms at iteration {} on rank {}; profile.slow_op_ms is {}",
                                full_name(row), 1000 * row.longest.seconds, row.longest.iteration, row.longest.rank,
                                slow_op_ms));
  }
  return lines;
}

std::string ProfileSummary::json() const {
  Json ops = Json::array();
  for (const OpProfile& row : longest_first(profile.ops)) {
    Json& op = ops.emplace_back(Json{{"op", row.op}, {"pass", to_string(row.pass)}});
    op.update(figures(*this, row));
    op["slow_path"] = row.slow_path.empty() ? Json() : Json(row.slow_path);
    op["longest"] = {
        {"ms", 1000 * row.longest.seconds}, {"rank", row.longest.rank}, {"iteration", row.longest.iteration}};
  }
  Json layers = Json::array();
  for (const OpProfile& row : by_layer(profile)) layers.push_back(figures(*this, row));
  const Json all{{"ranks", ranks},
                 {"first_iteration", profile.first_iteration},
                 {"iterations", profile.iterations},
                 {"compute_ms", 1000 * profile.compute_seconds},
                 {"iteration_ms", 1000 * profile.iteration_seconds},
                 {"coverage", coverage()},
                 {"peak_gflops", peak.flops / 1e9},
                 {"peak_gb_per_s", peak.bytes / 1e9},
                 {"slow_op_ms", slow_op_ms},
                 {"threads", profile.threads > 0 ? Json(profile.threads) : Json()},
                 {"imbalance", or_null(rates(profile.total()).imbalance)},
                 {"ops", ops},
                 {"layers", layers}};
  return all.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";  // NaN becomes null
}

}  // namespace tutti
