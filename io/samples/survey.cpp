#include "io/samples/survey.h"

#include <algorithm>
#include <functional>

#include "io/formats/arrays/plain_file.h"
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
                     const SampleRules& rules, Sharers sharers) {
  const auto list = std::make_shared<SampleList>();
  list->rules = rules;
  list->trajectories = common_trajectories(found, specs);
  std::vector<Source::Layout> layouts = lay_out(found, sets, specs, *list);
  const auto counting = std::ranges::find_if(layouts, [](const Source::Layout& layout) { return !layout.owners; });
  list_samples(*list, found.columns, counting->variables.front().label());

  std::vector<Source> whole;
  for (Source::Layout& layout : layouts) {
    layout.samples = list;
    layout.sharers = sharers;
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

// One from each of a few folders.
std::vector<std::string> typical_files(const std::vector<FileSet>& sets) {
  constexpr std::size_t kMostFolders = 8;
  const auto folder_of = [](std::string_view path) { return path.substr(0, path.rfind('/') + 1); };
  std::vector<std::string> files;
  for (const FileSet& set : sets) {
    std::vector<std::string_view> firsts;
    std::ranges::unique_copy(std::vector<std::string_view>(set.files.begin(), set.files.end()),
                             std::back_inserter(firsts), {}, folder_of);
    const std::size_t count = std::min(firsts.size(), kMostFolders);
    for (std::size_t i = 0; i < count; ++i) {
      files.emplace_back(firsts[i * (firsts.size() - 1) / std::max<std::size_t>(count - 1, 1)]);
    }
  }
  return files;
}

// Equal on ranks that see the very same files, going by a few. A reader refuses any other file that is not the one
// surveyed.
std::uint64_t view_of(const std::vector<FileSet>& sets) {
  std::vector<std::uint64_t> identities;
  for (const std::string& file : typical_files(sets)) identities.push_back(identity_of(file.c_str(), {}));
  return stable_hash(join(identities));
}

// Collective. Rank 0 lists the files. If not all ranks see those, each lists its own: copies may have other names, and
// other addresses inside.
Sharers find_files(std::vector<FileSet>& sets, const std::function<std::vector<FileSet>()>& list,
                   Communicator& communicator) {
  const RankPlace place = communicator.place();
  std::string listed;
  on_first_rank(communicator, [&] { listed = encode_files(list()); });
  sets = decode_files(communicator.broadcast(std::move(listed), 0));
  std::string view = std::to_string(view_of(sets));
  const bool is_same = view == communicator.broadcast(view, 0);
  const bool may_mislead = place.rank == 0 && std::ranges::any_of(typical_files(sets), is_on_fuse);
  if (communicator.all(is_same && !may_mislead)) return {place.rank, place.ranks};

  together(communicator, [&] {
    if (place.rank > 0) sets = list();
    view = fmt::format("{} {}", view_of(sets), stable_hash(encode_files(sets)));
  });
  const bool is_shared = std::ranges::count(communicator.gather_on_node(view), view) == place.local_ranks;
  return is_shared ? Sharers{place.local_rank, place.local_ranks} : Sharers{};
}

}  // namespace

Sources survey(FileEntries entries, std::vector<FieldSpec> specs, const SampleRules& rules) {
  add_foreground(entries, specs, rules);
  const std::vector<FileSet> sets = list_files(entries, specs, rules);
  return make_sources(survey_share(sets, specs, rules, {}), sets, specs, rules, {});
}

Sources survey(FileEntries entries, std::vector<FieldSpec> specs, const SampleRules& rules,
               Communicator& communicator) {
  add_foreground(entries, specs, rules);
  std::vector<FileSet> sets;
  const Sharers sharers = find_files(
      sets, [&] { return list_files(entries, specs, rules); }, communicator);
  Findings found;
  together(communicator, [&] { found = survey_share(sets, specs, rules, sharers); });
  if (sharers.count > 1) {
    const std::string own = encode_findings(std::exchange(found, {}));
    const bool is_job = sharers.count == communicator.place().ranks;
    for (const std::string& bytes : is_job ? gather_texts(communicator, own) : communicator.gather_on_node(own)) {
      found.append(decode_findings(bytes));
    }
  }
  Sources sources;
  together(communicator, [&] { sources = make_sources(std::move(found), sets, specs, rules, sharers); });
  return sources;
}

}  // namespace tutti::io
