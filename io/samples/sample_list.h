#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/samples/patch.h"
#include "io/samples/row_list.h"
#include "io/samples/sample_rules.h"

namespace tutti::io {

// The samples that a split's files give. Each has an anchor: the stored row, or the time step, that its fields' steps
// count from. Anchors are numbered by file, then trajectory, then time.
struct SampleList {
  SampleRules rules;
  std::int64_t anchors = 0;
  RowList kept;  // the anchors that have a sample
  std::optional<RowOwners> trajectories;

  // For each sample, if the rules ask for them.
  std::vector<double> groups;
  std::vector<double> weights;  // or classes

  std::map<std::int64_t, PatchPoint> extents;  // of the patched axes, from this sample on

  std::int64_t lost_to_gaps = 0;
  std::int64_t filtered = 0;

  [[nodiscard]] std::int64_t size() const { return kept.size(); }
  [[nodiscard]] bool keeps_all() const { return size() == anchors; }

  // From the earliest step of a window, or its anchor, to after the latest.
  [[nodiscard]] Range span() const {
    if (rules.steps.empty()) return {0, 1};
    return {std::min<std::int64_t>(rules.steps.front(), 0), std::max<std::int64_t>(rules.steps.back(), 0) + 1};
  }

  [[nodiscard]] PatchPoint extent_of(std::int64_t sample) const {
    return std::prev(extents.upper_bound(sample))->second;
  }

  // The anchors that are a step of any sample.
  [[nodiscard]] RowList steps_used() const;

  // What gaps and filters removed; empty if nothing.
  [[nodiscard]] std::string note() const;
};

// Ascending steps, as runs without a hole.
RowList step_runs(const std::vector<std::int64_t>& steps);

}  // namespace tutti::io
