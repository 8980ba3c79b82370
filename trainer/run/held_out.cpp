#include "trainer/run/held_out.h"

#include <map>

#include "io/formats/yaml/yaml.h"
#include "io/samples/source.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

// A part, with those of its frames that samples use.
struct UsedPart {
  const io::Part* part;
  io::RowList frames;
};

std::vector<UsedPart> used_parts(const io::Variable& variable, const io::RowList& used) {
  std::vector<UsedPart> parts;
  for (std::size_t index = 0; index < variable.parts().size(); ++index) {
    const Range all = variable.frames_of(index);
    io::RowList frames;
    const std::vector<Range>& runs = used.runs();
    for (auto run = std::ranges::upper_bound(runs, all.begin, {}, &Range::end);
         run != runs.end() && run->begin < all.end; ++run) {
      frames.add({variable.in_part(index, std::max(run->begin, all.begin)),
                  variable.in_part(index, std::min(run->end, all.end))});
    }
    if (frames.size() > 0) parts.push_back({&variable.parts()[index], std::move(frames)});
  }
  return parts;
}

using PartsByDataset = std::multimap<std::uint64_t, const UsedPart*>;

const io::Part* find_overlap(const PartsByDataset& known, const UsedPart& own) {
  if (own.part->array.identity == 0) return nullptr;
  const auto [first, end] = known.equal_range(own.part->array.identity);
  const auto found = std::find_if(first, end, [&](const auto& entry) {
    const UsedPart& other = *entry.second;
    const auto is_shared = [&](Range run) {
      return other.frames.count_before(run.end) > other.frames.count_before(run.begin);
    };
    return other.part->axis != own.part->axis || std::ranges::any_of(own.frames.runs(), is_shared);
  });
  return found == end ? nullptr : found->second->part;
}

// Without validation parts, it looks for what training holds twice.
std::optional<std::string> find_leak(const std::vector<UsedPart>& train, const std::vector<UsedPart>& validation) {
  PartsByDataset trained;
  for (const UsedPart& used : train) {
    if (const io::Part* twin = validation.empty() ? find_overlap(trained, used) : nullptr) {
      return fmt::format(
          "data.train holds the same samples twice, as {} and as {}, so data.validation.fraction would score samples "
          "that were trained on. List each file once",
          twin->array.label(), used.part->array.label());
    }
    trained.emplace(used.part->array.identity, &used);
  }
  for (const UsedPart& used : validation) {
    if (const io::Part* twin = find_overlap(trained, used)) {
      const io::StoredArray& array = used.part->array;
      return fmt::format(
          "data.validation holds {}, which data.train holds too{}, so its scores would be those of samples that were "
          "trained on. Leave it out of data.train, as with 'where', or hold samples out with 'validation: {{fraction: "
          "0.1}}'",
          array.label(), twin->array.file == array.file ? "" : fmt::format(" as '{}'", twin->array.file));
    }
  }
  return std::nullopt;
}

// What is constant, for a file or a trajectory, is rightly on both sides.
std::optional<std::string> find_leak(const DataSources& sources, std::size_t fields) {
  const bool is_fraction = sources.validation.empty();
  const io::RowList trained = sources.train.front()->samples().steps_used();
  const io::RowList scored = is_fraction ? io::RowList() : sources.validation.front()->samples().steps_used();
  for (std::size_t field = 0; field < fields; ++field) {
    const io::Source& source = *sources.train[field];
    for (std::size_t index = 0; index < source.variables().size() && source.has_frame_for_each_anchor(); ++index) {
      std::vector<UsedPart> validation;
      if (!is_fraction) validation = used_parts(sources.validation[field]->variables()[index], scored);
      if (auto leak = find_leak(used_parts(source.variables()[index], trained), validation)) return leak;
    }
  }
  return std::nullopt;
}

std::string validation_of(const Value& document) {
  const Value* validation = document.find("data")->find("validation");
  return validation == nullptr ? "" : to_yaml(*validation);
}

}  // namespace

void check_held_out(const RunSpec& spec, const DataSources& sources, const std::string& resumed_run_file,
                    std::vector<std::string>& notes) {
  if (!spec.data.validation) return;
  for (std::size_t set = 0; set < sources.extra_validation.size(); ++set) {
    const std::string& name = spec.data.extra_validation[set].first;
    if (spec.stop.metric.name.starts_with(name + "/") &&
        find_leak({sources.train, sources.extra_validation[set]}, spec.data.fields.size())) {
      reject(
          "{}: train.metric follows the set '{}', which holds samples that data.train holds too. Leave them out of one",
          spec.path, name);
    }
  }
  const std::optional<std::string> leak = find_leak(sources, spec.data.fields.size());
  if (!leak) return;
  if (resumed_run_file.empty() ||
      validation_of(parse_yaml_value(resumed_run_file, spec.path)) != validation_of(spec.document)) {
    reject("{}: {}", spec.path, *leak);
  }
  notes.push_back(*leak);
}

}  // namespace tutti
