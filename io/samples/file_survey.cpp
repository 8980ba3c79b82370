#include "io/samples/file_survey.h"

#include <algorithm>

#include "io/files/file_list.h"
#include "io/formats/arrays/plain_file.h"
#include "io/formats/reader/open.h"
#include "io/samples/column_reader.h"
#include "io/samples/time_gaps.h"
#include "runtime/base/error.h"
#include "runtime/base/interruption.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

std::size_t sample_axis_of(const StoredArray& array, const FieldSpec& spec) {
  const std::int64_t axes = std::ssize(array.shape) - (array.ends_in_letters ? 1 : 0);
  if (axes == 0) {
    reject("{} has no axis to count the samples. For one sample a file, set 'samples: files'", array.label());
  }
  if (spec.sample_axis < -axes || spec.sample_axis >= axes) {
    reject("{}.sample_axis is {}, but {} has shape {}", spec.key, spec.sample_axis, array.label(),
           to_string(array.shape));
  }
  return (spec.sample_axis + axes) % axes;
}

// A trajectory that is a dataset of its own has a row for each step.
Part with_steps(Part part, const FieldSpec& spec) {
  if (!spec.step_axis) return part;
  const Shape sample = part.sample_shape();
  const std::int64_t wanted = *spec.step_axis + (*spec.step_axis < 0 ? std::ssize(sample) : 0);
  const std::int64_t own_axes =
      std::ssize(sample) - std::ssize(part.array.inner_shape) - (part.array.is_ragged() ? 1 : 0);
  if (wanted < 0 || wanted >= own_axes) {
    reject("{}.step_axis is {}, but a sample of {} has shape {}. Remove it if the rows are the time steps", spec.key,
           *spec.step_axis, part.array.label(), to_string(sample));
  }
  const auto axis = static_cast<std::size_t>(wanted);
  if (part.axis) {
    part.step_axis = axis + (axis >= *part.axis ? 1 : 0);
  } else {
    part.axis = axis;
    part.rows = {0, part.array.shape[axis]};
  }
  return part;
}

class FileSurvey {
 public:
  FileSurvey(const std::string& path, std::int64_t number)
      : file_(open_array_file(path)), stamp_(stamp_of(path)), number_(number) {}

  // Gives the number of rows, groups or files.
  std::int64_t add_parts(const FieldSpec& spec, const VariableSpec& variable, std::vector<Part>& parts) {
    described_.clear();
    if (spec.unit == SampleUnit::group && !spec.is_constant) return add_groups(spec, variable, parts);
    const bool has_rows = spec.unit == SampleUnit::row && !spec.is_constant;
    Part whole{describe(variable.dataset, spec, variable, !has_rows), std::nullopt};
    if (has_rows) {
      const std::size_t axis = sample_axis_of(whole.array, spec);
      whole.axis = axis;
      whole.rows = {0, whole.array.shape[axis]};
    }
    if (!has_rows || !add_sources(whole, spec, parts)) add_whole(whole, spec, parts);
    described_.push_back({"", whole.rows.size(), with_steps(whole, spec)});
    return whole.rows.size();
  }

  // Makes the last variable the one whose rows the columns describe.
  void take_lead(const FieldSpec& spec) {
    lead_ = std::move(described_);
    are_trajectories_ = spec.step_axis.has_value();
  }

  // A file may have several dimensions of time, and the last variable may follow another than the lead.
  void check_follows_lead() {
    const auto dimension = [](const Part& part) {
      const std::size_t axis = part.time_axis().value_or(kMostAxes);
      return axis < part.array.dimensions.size() ? part.array.dimensions[axis] : "";
    };
    if (described_.size() != 1 || lead_.size() != 1) return;
    if (const std::string own = dimension(described_[0].part); !own.empty() && own == dimension(lead_[0].part)) return;
    const auto units_of = [&](const Described& each) {
      return Units{number_, each.group, each.count, &each.part, are_trajectories_};
    };
    if (clock_names(*file_, units_of(described_[0])) == clock_names(*file_, units_of(lead_[0]))) return;
    const auto times_of = [&](const Described& each) {
      ColumnPiece piece = read_clock(*file_, units_of(each));
      piece.facts.units = std::ssize(piece.values);
      piece.facts.spread = ColumnPiece::Spread::unit;
      return std::vector{std::move(piece)};
    };
    const std::vector<ColumnPiece> leading = times_of(lead_[0]);
    const std::vector<ColumnPiece> own = times_of(described_[0]);
    const std::optional<RowOwners> none;
    if (leading[0].values.size() == own[0].values.size()) check_same_times({leading, none}, {own, none});
  }

  // Calls read(file, units) for the file, or for each of its groups unless a dataset at its root speaks for them all.
  template <class Read>
  void add_column(const ColumnSpec* column, std::vector<ColumnPiece>& pieces, Read read) {
    const bool is_shared = column != nullptr && lead_.size() > 1 && !has_column(*file_, lead_[0].group, *column);
    for (const Described& each : std::span(lead_).first(is_shared ? 1 : lead_.size())) {
      const std::int64_t count = is_shared ? std::ssize(lead_) : each.count;
      if (count > 0) pieces.push_back(read(*file_, Units{number_, each.group, count, &each.part, are_trajectories_}));
    }
  }

 private:
  struct Described {
    std::string group;
    std::int64_t count;
    Part part;
  };

  StoredArray describe(const std::string& name, const FieldSpec& spec, const VariableSpec& variable,
                       bool is_one_sample) {
    StoredArray array = file_->describe(name, variable.member, is_one_sample);
    array.stamp = stamp_;
    if (!array.is_ragged()) return array;
    if (spec.pad_to == 0) {
      reject("{} is ragged: its rows have lengths of their own. Set {}.pad_to to the longest", array.label(), spec.key);
    }
    if (array.record.scalar.is_text() || !spec.steps.empty()) {
      reject("{} is ragged, so {} can take neither text nor steps from it", array.label(), spec.key);
    }
    return array;
  }

  // The library does not tell which places of a virtual dataset it made up.
  void add_whole(Part part, const FieldSpec& spec, std::vector<Part>& parts) {
    if (part.array.is_virtual && file_->has_holes(part.array.name)) {
      reject(
          "{} is virtual, and some of it has no source, or one that was never written in full. Complete it, or give "
          "what is incomplete a fill value",
          part.array.label());
    }
    parts.push_back(with_steps(std::move(part), spec));
    if (const Part& added = parts.back(); added.array.is_ragged() && added.row_bytes() != added.array.record.bytes) {
      reject("{} has several ragged rows in each sample, but {} can pad only one", added.array.label(), spec.key);
    }
  }

  // Reading a virtual dataset's sources themselves lets their chunks be decoded once, and keeps few of them open.
  bool add_sources(const Part& whole, const FieldSpec& spec, std::vector<Part>& parts) {
    if (!whole.array.is_virtual || whole.array.ends_in_letters || !whole.axis) return false;
    const auto pieces = file_->pieces_along(whole.array, *whole.axis);
    if (!pieces || pieces->empty()) return false;
    for (const VirtualPiece& piece : *pieces) {
      Part part{open_array_file(piece.path)->describe(piece.name, whole.array.member, !piece.rows),
                piece.rows ? whole.axis : std::nullopt, piece.rows.value_or(Range{0, 1})};
      part.array.stamp = stamp_of(piece.path);
      part.array.packing = whole.array.packing;
      part.array.record.scalar.kind = whole.array.record.scalar.kind;
      parts.push_back(with_steps(std::move(part), spec));
    }
    return true;
  }

  std::int64_t add_groups(const FieldSpec& spec, const VariableSpec& variable, std::vector<Part>& parts) {
    std::vector<std::string> groups = file_->find_groups(spec.groups);
    if (groups.empty()) {
      reject("'{}' has no group that matches '{}'. Check data.samples and data.groups", file_->path(), spec.groups);
    }
    std::ranges::sort(groups, naturally_before);
    for (const std::string& group : groups) {
      const std::string name =
          fmt::format("{}{}{}", group, variable.dataset.starts_with('/') ? "" : "/", variable.dataset);
      try {
        add_whole({describe(name, spec, variable, true), std::nullopt}, spec, parts);
      } catch (const InputError& error) {
        if (file_->kind_of(name) == ArrayFile::Kind::array) throw;
        reject("{}. If '{}' is not a sample, give data.groups a pattern that leaves it out", error.what(), group);
      }
      if (lead_.empty()) described_.push_back({group + "/", 1, parts.back()});
    }
    return std::ssize(groups);
  }

  std::unique_ptr<ArrayFile> file_;
  std::uint64_t stamp_;  // once it is open: until then, NFS may answer from its cache
  std::int64_t number_;
  std::vector<Described> described_;
  std::vector<Described> lead_;
  bool are_trajectories_ = false;
};

// For each field, the number of its first variable; and then their count.
std::vector<std::size_t> number_variables(const std::vector<FieldSpec>& specs) {
  std::vector<std::size_t> firsts{0};
  for (const FieldSpec& spec : specs) firsts.push_back(firsts.back() + spec.variables().size());
  return firsts;
}

std::vector<const ColumnSpec*> columns_in(const SampleRules& rules) {
  std::vector<const ColumnSpec*> columns;
  columns.reserve(rules.where.size() + 2);
  for (const Condition& condition : rules.where) columns.push_back(&condition.column);
  if (rules.by) columns.push_back(&*rules.by);
  if (rules.weights) columns.push_back(&*rules.weights);
  return columns;
}

void add_columns(FileSurvey& file, const FileSet& set, const SampleRules& rules, RuleColumns& columns) {
  const auto holds = [&, all = columns_in(rules)](const ColumnSpec& column) {
    return std::ranges::any_of(set.columns, [&](std::size_t index) { return all[index] == &column; });
  };
  for (std::size_t index = 0; index < rules.where.size(); ++index) {
    const Condition& condition = rules.where[index];
    if (!holds(condition.column)) continue;
    file.add_column(&condition.column, columns.conditions[index],
                    [&](ArrayFile& open, const Units& units) { return read_condition(open, units, condition); });
  }
  const auto add = [&](const std::optional<ColumnSpec>& column, std::vector<ColumnPiece>& pieces, auto read) {
    if (!column || !holds(*column)) return;
    file.add_column(&*column, pieces, [&](ArrayFile& open, const Units& units) { return read(open, units, *column); });
  };
  add(rules.by, columns.groups, read_keys);
  add(rules.weights, columns.weights, rules.balances ? read_keys : read_weights);
}

bool is_timed(const FieldSpec& spec, const std::vector<FieldSpec>& specs) {
  return spec.step_axis || (!spec.is_constant && !has_trajectories(specs));
}

// The field's own files; else the first set that has it; else any, whose survey then says that it is missing.
FileSet& set_holding(const ColumnSpec& column, std::vector<FileSet>& sets, const std::vector<FieldSpec>& specs) {
  std::vector<FileSet*> candidates;
  for (FileSet& set : sets) {
    if (!specs[set.fields.front()].is_constant) candidates.push_back(&set);
    const auto is_its_field = [&](std::size_t field) {
      return column.field && specs[field].name == column.field->name;
    };
    if (std::ranges::any_of(set.fields, is_its_field)) return set;
  }
  const auto has_it = [&](const FileSet* set) {
    const FieldSpec& lead = specs[set->fields.front()];
    const std::unique_ptr<ArrayFile> file = open_array_file(set->files.front());
    const auto groups = lead.unit == SampleUnit::group ? file->find_groups(lead.groups) : std::vector<std::string>{};
    return has_column(*file, "", column) || (!groups.empty() && has_column(*file, groups.front() + "/", column));
  };
  const auto found = candidates.size() > 1 ? std::ranges::find_if(candidates, has_it) : candidates.end();
  return *(found != candidates.end() ? *found : candidates.front());
}

template <class T>
void append_each(std::vector<std::vector<T>>& lists, std::vector<std::vector<T>> more) {
  lists.resize(more.size());
  for (std::size_t i = 0; i < more.size(); ++i) std::ranges::move(more[i], std::back_inserter(lists[i]));
}

}  // namespace

void Findings::append(Findings more) {
  append_each(parts, std::move(more.parts));
  append_each(units, std::move(more.units));
  append_each(columns.clocks, std::move(more.columns.clocks));
  append_each(columns.conditions, std::move(more.columns.conditions));
  std::ranges::move(more.columns.groups, std::back_inserter(columns.groups));
  std::ranges::move(more.columns.weights, std::back_inserter(columns.weights));
}

void reject_counts(const std::string& first, std::int64_t first_count, const std::string& second,
                   std::int64_t second_count) {
  reject("{} has {} samples, but {} has {}. Each sample must be in both, unless its field is 'constant: true'", first,
         first_count, second, second_count);
}

std::vector<FileSet> list_files(const std::vector<std::vector<std::string>>& entries,
                                const std::vector<FieldSpec>& specs, const SampleRules& rules) {
  if (std::ranges::all_of(specs, &FieldSpec::is_constant)) {
    reject("every field that is read is constant, so nothing counts the samples of {}", rules.key);
  }
  std::vector<FileSet> sets;
  for (std::size_t field = 0; field < specs.size(); ++field) {
    auto set =
        std::ranges::find_if(sets, [&](const FileSet& each) { return entries[each.fields[0]] == entries[field]; });
    if (set == sets.end()) set = sets.insert(set, {expand_files(entries[field]), {}, {}});
    set->fields.push_back(field);
  }
  // Each set is led by a field that runs along time, if it has one.
  for (FileSet& set : sets) {
    std::ranges::stable_sort(set.fields, {}, [&](std::size_t field) {
      return std::pair(specs[field].is_constant, !is_timed(specs[field], specs));
    });
  }
  for (std::size_t index = 0; const ColumnSpec* column : columns_in(rules)) {
    set_holding(*column, sets, specs).columns.push_back(index++);
  }
  return sets;
}

Findings survey_share(const std::vector<FileSet>& sets, const std::vector<FieldSpec>& specs, const SampleRules& rules,
                      Sharers sharers) {
  const std::vector<std::size_t> first_variable = number_variables(specs);
  const bool has_windows = std::ranges::any_of(rules.steps, [](std::int64_t step) { return step != 0; });
  Findings found;
  found.parts.resize(first_variable.back());
  found.columns.conditions.resize(rules.where.size());
  for (const FileSet& set : sets) {
    const FieldSpec& lead = specs[set.fields.front()];
    std::vector<std::int64_t>& units = found.units.emplace_back();
    auto* clock = has_windows && is_timed(lead, specs) ? &found.columns.clocks.emplace_back() : nullptr;
    const Range files = share_of(std::ssize(set.files), sharers.index, sharers.count);
    for (std::int64_t index = files.begin; index < files.end; ++index) {
      const auto label = [&](const std::string& name) {
        return fmt::format("'{}', dataset '{}'", set.files[index], name);
      };
      allow_interruption();
      FileSurvey file(set.files[index], index);
      for (const std::size_t field : set.fields) {
        for (std::size_t number = first_variable[field]; const VariableSpec& variable : specs[field].variables()) {
          const bool leads = number == first_variable[set.fields.front()];
          const std::int64_t count = file.add_parts(specs[field], variable, found.parts[number++]);
          if (leads) units.push_back(count);
          if (leads) file.take_lead(lead);
          if (count != units.back() && !specs[field].is_constant) {
            reject_counts(label(lead.dataset), units.back(), label(variable.dataset), count);
          }
          if (!leads && clock != nullptr && count > 0 && is_timed(specs[field], specs)) file.check_follows_lead();
        }
      }
      if (clock != nullptr) file.add_column(nullptr, *clock, read_clock);
      add_columns(file, set, rules, found.columns);
    }
  }
  return found;
}

}  // namespace tutti::io
