#include "io/samples/survey.h"

#include <algorithm>
#include <filesystem>

#include "io/samples/findings_codec.h"
#include "io/samples/patch_grid.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// On a square grid, no shape shows that a target lies the other way round than its input.
void check_orientation(const Part& input, const Part& target) {
  const Shape grid = target.sample_shape();
  const Shape sample = input.sample_shape();
  if (grid.size() < 2 || sample.size() < 2 || !std::equal(grid.end() - 2, grid.end(), sample.end() - 2)) return;
  if (are_reordered(input.sample_dimensions(), target.sample_dimensions())) {
    reject("samples of {} have the dimensions ({}), but those of {} have ({}). Turn one with 'transpose'",
           input.array.label(), join(input.sample_dimensions()), target.array.label(),
           join(target.sample_dimensions()));
  }
}

RowOwners trajectories_in(const std::vector<Part>& parts) {
  RowOwners trajectories;
  for (const Part& part : parts) {
    trajectories.add(part.step_axis ? part.rows.size() : 1, part.step_axis ? part.steps() : part.rows.size());
  }
  return trajectories;
}

std::string trajectory_label(const std::vector<Part>& parts, std::int64_t trajectory) {
  for (const Part& part : parts) {
    trajectory -= part.step_axis ? part.rows.size() : 1;
    if (trajectory < 0) return part.array.label();
  }
  return parts.back().array.label();
}

// Those of the fields with a step_axis, which must all agree.
std::optional<RowOwners> common_trajectories(const Findings& found, const std::vector<FieldSpec>& specs) {
  RowOwners common;
  const std::vector<Part>* first = nullptr;
  for (auto parts = found.parts.begin(); const FieldSpec& spec : specs) {
    for (std::size_t left = spec.variables().size(); left > 0; --left, ++parts) {
      if (!spec.step_axis) continue;
      const RowOwners own = trajectories_in(*parts);
      if (first == nullptr) std::tie(common, first) = std::pair(own, &*parts);
      if (own == common) continue;
      if (own.owners() != common.owners()) {
        reject_counts(first->front().array.label(), common.owners(), parts->front().array.label(), own.owners());
      }
      std::int64_t each = 0;
      while (own.rows_of(each).size() == common.rows_of(each).size()) ++each;
      reject("a trajectory has {} steps in {}, but {} in {}. Each step must be in both", common.rows_of(each).size(),
             trajectory_label(*first, each), own.rows_of(each).size(), trajectory_label(*parts, each));
    }
  }
  return first != nullptr ? std::optional(common) : std::nullopt;
}

// A constant field has one file, or one for each file of another field.
RowOwners files_of_anchors(const Variable& constant, const FieldSpec& spec, const std::vector<FileSet>& sets,
                           std::size_t own_set, const Findings& found, const std::vector<FieldSpec>& specs,
                           const SampleList& list) {
  RowOwners files;
  if (constant.frames() == 1) files.add(1, list.anchors);
  for (std::size_t turn = 0; turn < sets.size() && files.owners() == 0; ++turn) {
    const std::size_t set = (own_set + turn) % sets.size();
    if (specs[sets[set].fields.front()].is_constant || std::ssize(found.units[set]) != constant.frames()) continue;
    for (std::int64_t units = 0; const std::int64_t more : found.units[set]) {
      units += more;
      files.add(1, (list.trajectories ? list.trajectories->first_row(units) : units) - files.rows());
    }
  }
  if (files.owners() > 0) return files;
  reject("{} is constant and has {} files, from {} on. Give it one, or one for each file of the other fields", spec.key,
         constant.frames(), constant.parts().front().array.label());
}

std::vector<Source::Layout> lay_out(Findings& found, const std::vector<FileSet>& sets,
                                    const std::vector<FieldSpec>& specs, SampleList& list) {
  const bool is_cut = list.rules.patches || std::ranges::any_of(specs, &FieldSpec::is_cut);
  std::vector<Source::Layout> layouts(specs.size());
  const Variable* first = nullptr;
  std::int64_t units = 0;
  for (std::size_t field = 0, number = 0; field < specs.size(); ++field) {
    const FieldSpec& spec = specs[field];
    Source::Layout& layout = layouts[field];
    layout.is_cut = is_cut;
    for (std::size_t left = spec.variables().size(); left > 0; --left) {
      layout.variables.emplace_back(std::move(found.parts[number++]), is_cut);
    }
    if (spec.is_constant) continue;
    const Variable& own = layout.variables.front();
    const std::int64_t count = spec.step_axis && list.trajectories ? list.trajectories->owners() : own.frames();
    if (first == nullptr) std::tie(first, units) = std::pair(&own, count);
    if (count != units) reject_counts(first->label(), units, own.label(), count);
    if (!spec.step_axis) layout.owners = list.trajectories;
  }
  list.anchors = list.trajectories ? list.trajectories->rows() : units;
  for (std::size_t set = 0; set < sets.size(); ++set) {
    for (const std::size_t field : sets[set].fields) {
      if (!specs[field].is_constant) continue;
      layouts[field].owners =
          files_of_anchors(layouts[field].variables[0], specs[field], sets, set, found, specs, list);
    }
  }
  return layouts;
}

Sources make_sources(Findings found, const std::vector<FileSet>& sets, const std::vector<FieldSpec>& specs,
                     const SampleRules& rules) {
  const auto list = std::make_shared<SampleList>();
  list->rules = rules;
  list->trajectories = common_trajectories(found, specs);
  std::vector<Source::Layout> layouts = lay_out(found, sets, specs, *list);
  const auto counting = std::ranges::find_if(layouts, [](const Source::Layout& layout) { return !layout.owners; });
  list_samples(*list, found.columns, counting->variables.front().label());

  std::vector<Source> whole;
  for (Source::Layout& layout : layouts) {
    layout.samples = list;
    whole.emplace_back(std::move(layout));
  }
  if (rules.patches) list->extents = find_patch_grid(whole, specs, *rules.patches);
  Sources sources;
  for (Source& source : whole) sources.push_back(std::make_shared<const Source>(std::move(source)));
  for (std::size_t later = 1; later < specs.size(); ++later) {
    for (std::size_t input = 0; input < later && specs[input].is_input(); ++input) {
      if (!specs[input].transpose.empty() || !specs[later].transpose.empty()) continue;
      check_orientation(sources[input]->parts().front(), sources[later]->parts().front());
    }
  }
  return sources;
}

void add_foreground(FileEntries& entries, std::vector<FieldSpec>& specs, const SampleRules& rules) {
  if (!rules.patches || !rules.patches->foreground) return;
  entries.resize(specs.size());
  entries.push_back(rules.patches->foreground->files);
  specs.push_back(rules.patches->foreground->field);
}

}  // namespace

Sources survey(FileEntries entries, std::vector<FieldSpec> specs, const SampleRules& rules) {
  add_foreground(entries, specs, rules);
  const std::vector<FileSet> sets = list_files(entries, specs, rules);
  return make_sources(survey_share(sets, specs, rules, 0, 1), sets, specs, rules);
}

// Not across nodes: each may have copies of its own, with other addresses inside.
Sources survey(FileEntries entries, std::vector<FieldSpec> specs, const SampleRules& rules,
               Communicator& communicator) {
  add_foreground(entries, specs, rules);
  const RankPlace place = communicator.place();
  std::vector<FileSet> sets;
  std::string view;
  together(communicator, [&] {
    sets = list_files(entries, specs, rules);
    view = std::filesystem::current_path();
    for (const FileSet& set : sets) view += fmt::format(" {}", stable_hash(join(set.files)));
  });
  const bool same_view = std::ranges::count(communicator.gather_on_node(view), view) == place.local_ranks;
  const int shares = same_view ? place.local_ranks : 1;
  Findings found;
  together(communicator, [&] { found = survey_share(sets, specs, rules, place.local_rank % shares, shares); });
  if (shares > 1) {
    for (const std::string& bytes : communicator.gather_on_node(encode_findings(std::exchange(found, {})))) {
      found.append(decode_findings(bytes));
    }
  }
  Sources sources;
  together(communicator, [&] { sources = make_sources(std::move(found), sets, specs, rules); });
  return sources;
}

}  // namespace tutti::io
