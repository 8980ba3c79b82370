#include "io/samples/sample_list.h"

#include <set>

#include "runtime/base/text.h"

namespace tutti::io {

bool has_trajectories(const std::vector<FieldSpec>& specs) {
  return std::ranges::any_of(specs, [](const FieldSpec& spec) { return spec.step_axis.has_value(); });
}

std::vector<std::int64_t> steps_of(const std::vector<FieldSpec>& specs) {
  const bool by_trajectory = has_trajectories(specs);
  std::set<std::int64_t> steps;
  for (const FieldSpec& spec : specs) {
    steps.insert(spec.steps.begin(), spec.steps.end());
    if (spec.steps.empty() && !spec.is_constant && spec.step_axis.has_value() == by_trajectory) steps.insert(0);
  }
  return {steps.begin(), steps.end()};
}

RowList step_runs(const std::vector<std::int64_t>& steps) {
  RowList runs;
  for (const std::int64_t step : steps) runs.add({step, step + 1});
  return steps.empty() ? RowList({0, 1}) : runs;
}

RowList SampleList::steps_used() const {
  const RowList offsets = step_runs(rules.steps);
  std::vector<Range> ranges;
  for (const Range steps : offsets.runs()) {
    for (const Range run : kept.runs()) ranges.push_back({run.begin + steps.begin, run.end + steps.end - 1});
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  RowList used;
  for (const Range range : ranges) used.add(range);
  return used;
}

std::string SampleList::note() const {
  std::vector<std::string> causes;
  if (lost_to_gaps > 0) causes.push_back(fmt::format("gaps in time removed {}", format_count(lost_to_gaps)));
  if (filtered > 0) causes.push_back(fmt::format("the filter removed {}", format_count(filtered)));
  if (causes.empty()) return {};
  return fmt::format("{} has {} samples; {}", rules.key, format_count(size()), join(causes, ", and "));
}

}  // namespace tutti::io
