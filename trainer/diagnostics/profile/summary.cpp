#include "trainer/diagnostics/profile/summary.h"

#include <algorithm>
#include <array>

#include "io/files/unicode.h"
#include "runtime/base/text.h"

namespace tutti {
namespace {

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
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i < shown) {
      add(name_of(rows[i]), rows[i]);
    } else {
      rest.add(rows[i]);
    }
  }
  if (shown < rows.size()) add(fmt::format("{} more", rows.size() - shown), rest);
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

}  // namespace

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

}  // namespace tutti
