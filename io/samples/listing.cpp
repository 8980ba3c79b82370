#include "io/samples/listing.h"

#include <cmath>
#include <cstring>

#include "io/samples/time_gaps.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// For each anchor; empty without a filter.
std::vector<char> apply_filters(const SampleList& list, const RuleColumns& columns) {
  std::vector<char> pass;
  for (std::size_t index = 0; index < columns.conditions.size(); ++index) {
    const Column column(columns.conditions[index], list.trajectories);
    pass.resize(list.anchors, 1);
    for (std::int64_t anchor = 0; anchor < list.anchors; ++anchor) {
      if (column.values()[anchor] == 0) pass[anchor] = 0;
    }
    if (std::ranges::count(pass, 1) > 0) continue;
    reject("{} leaves no sample: none of the {} rows of {} passes it{}. Check its values, or its range",
           list.rules.where[index].column.key, format_count(list.anchors), column.pieces().front().label,
           index > 0 ? " and the conditions before it" : "");
  }
  return pass;
}

std::vector<Range> cut_at(const std::vector<Range>& stretches, const std::vector<std::int64_t>& cuts) {
  std::vector<Range> pieces;
  auto cut = cuts.begin();
  for (Range rest : stretches) {
    for (; cut != cuts.end() && *cut < rest.end; ++cut) {
      if (*cut > rest.begin) pieces.push_back({std::exchange(rest.begin, *cut), *cut});
    }
    pieces.push_back(rest);
  }
  return pieces;
}

// The stretches that no window leaves, whatever their times: trajectories, and the groups of data.validation.by.
std::vector<Range> separate_series(const SampleList& list, const std::optional<Column>& groups) {
  std::vector<Range> series;
  if (!list.trajectories) series.push_back({0, list.anchors});
  for (std::int64_t each = 0; list.trajectories && each < list.trajectories->owners(); ++each) {
    if (const Range rows = list.trajectories->rows_of(each); rows.size() > 0) series.push_back(rows);
  }
  std::vector<std::int64_t> changes;
  for (std::int64_t anchor = 1; groups && anchor < list.anchors; ++anchor) {
    if (groups->values()[anchor] != groups->values()[anchor - 1]) changes.push_back(anchor);
  }
  return cut_at(series, changes);
}

// Without times, a series ends with its file. This needs no memory for each row.
std::vector<std::int64_t> starts_of_files(const std::vector<ColumnPiece>& pieces) {
  std::vector<std::int64_t> starts;
  std::int64_t row = 0;
  for (std::size_t index = 0; index < pieces.size(); row += pieces[index++].facts.units) {
    if (index > 0 && pieces[index].facts.file != pieces[index - 1].facts.file) starts.push_back(row);
  }
  return starts;
}

std::vector<std::int64_t> gaps_in(const SampleList& list, const RuleColumns& columns, const std::vector<Range>& series,
                                  const std::vector<char>& pass) {
  const auto has_times = [](const std::vector<ColumnPiece>& pieces) {
    return std::ranges::any_of(pieces, [](const ColumnPiece& piece) { return !piece.values.empty(); });
  };
  const auto best = std::ranges::max_element(columns.clocks, {}, has_times);
  if (!has_times(*best)) return list.trajectories ? std::vector<std::int64_t>{} : starts_of_files(*best);
  const Column clock(*best, list.trajectories);
  for (auto other = best + 1; other != columns.clocks.end(); ++other) {
    check_same_times(clock, Column(*other, list.trajectories));
  }
  return find_gaps(clock, series, pass);
}

RowList whole_windows(const std::vector<Range>& stretches, Range span) {
  RowList anchors;
  for (const Range stretch : stretches) anchors.add({stretch.begin - span.begin, stretch.end - span.end + 1});
  return anchors;
}

RowList passing(const RowList& anchors, const RowList& steps, const std::vector<char>& pass) {
  RowList kept;
  for (const Range run : anchors.runs()) {
    for (std::int64_t anchor = run.begin; anchor < run.end; ++anchor) {
      const auto fails = [&](Range some) { return std::memchr(&pass[anchor + some.begin], 0, some.size()) != nullptr; };
      if (std::ranges::none_of(steps.runs(), fails)) kept.add({anchor, anchor + 1});
    }
  }
  return kept;
}

// At this step of each. Calls check(value, anchor).
template <class Check>
std::vector<double> of_samples(const SampleList& list, const Column& column, std::int64_t step, Check check) {
  std::vector<double> values;
  values.reserve(list.size());
  for (const Range run : list.kept.runs()) {
    for (std::int64_t anchor = run.begin + step; anchor < run.end + step; ++anchor) {
      check(values.emplace_back(column.values()[anchor]), anchor);
    }
  }
  return values;
}

// A label that lies ahead is drawn by its value there.
std::int64_t step_of(const ColumnSpec& spec, const SampleRules& rules) {
  const bool has_one = spec.field && spec.field->steps.size() == 1;
  return has_one && std::ranges::binary_search(rules.steps, spec.field->steps[0]) ? spec.field->steps[0] : 0;
}

void add_weights(SampleList& list, const ColumnSpec& spec, const Column& column) {
  list.weights = of_samples(list, column, step_of(spec, list.rules), [&](double value, std::int64_t anchor) {
    if (list.rules.balances) {
      if (value == std::floor(value) || std::isnan(value)) return;
      reject("{}: holds {}, but {} needs classes: whole numbers or texts. For weights, write 'weights' in its place",
             column.label(anchor), value, spec.key);
    }
    if (value >= 0 && std::isfinite(value)) return;
    reject(
        "{}: holds {}, but the weights of {} must be finite and not negative. Correct it, or leave the row out with "
        "'where'",
        column.label(anchor), std::isnan(value) ? "a missing value" : fmt::format("{}", value), spec.key);
  });
}

}  // namespace

void list_samples(SampleList& list, const RuleColumns& columns, const std::string& label) {
  const SampleRules& rules = list.rules;
  const std::vector<char> pass = apply_filters(list, columns);
  std::optional<Column> groups;
  if (rules.by) groups.emplace(columns.groups, list.trajectories);

  const Range span = list.span();
  list.kept = RowList({0, list.anchors});
  if (span.size() > 1) {
    const std::vector<Range> series = separate_series(list, groups);
    const std::vector<Range> unbroken = cut_at(series, gaps_in(list, columns, series, pass));
    list.kept = whole_windows(unbroken, span);
    list.lost_to_gaps = whole_windows(series, span).size() - list.size();
    if (list.size() == 0) {
      reject("{} has no sample: the fields' steps span {} time steps, but the longest unbroken series in {} has {}{}",
             rules.key, span.size(), label, std::ranges::max(unbroken, {}, &Range::size).size(),
             list.lost_to_gaps > 0 ? ". A series ends at a gap in time, and with its file unless a time coordinate "
                                     "shows that it goes on"
                                   : "");
    }
  }
  if (!pass.empty()) {
    list.filtered = list.size();
    list.kept = passing(list.kept, step_runs(rules.steps), pass);
    list.filtered -= list.size();
    if (list.size() == 0) {
      reject("{}.where leaves no sample of {}: no window has steps that all pass it", rules.key, label);
    }
  }

  if (groups && rules.by) {
    list.groups = of_samples(list, *groups, 0, [&](double value, std::int64_t anchor) {
      if (!std::isnan(value)) return;
      reject("{}: is missing, so {} cannot tell the row's side. Correct it, or leave the row out with 'where'",
             groups->label(anchor), rules.by->key);
    });
  }
  if (rules.weights) add_weights(list, *rules.weights, Column(columns.weights, list.trajectories));
}

}  // namespace tutti::io
