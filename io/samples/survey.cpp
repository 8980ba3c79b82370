#include "io/samples/survey.h"

#include <algorithm>
#include <filesystem>

#include "io/files/file_list.h"
#include "io/formats/reader/open.h"
#include "io/samples/part_codec.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// Files, and the fields that they hold.
struct FileSet {
  std::vector<std::string> files;
  std::vector<std::size_t> fields;
};

std::vector<FileSet> list_files(const FileEntries& entries) {
  std::vector<FileSet> sets;
  for (std::size_t field = 0; field < entries.size(); ++field) {
    if (field == 0 || entries[field] != entries[field - 1]) sets.push_back({expand_files(entries[field]), {}});
    sets.back().fields.push_back(field);
  }
  return sets;
}

std::size_t sample_axis_of(const StoredArray& array, const FieldSpec& spec) {
  const std::int64_t axes = std::ssize(array.shape) - (array.ends_in_letters ? 1 : 0);
  if (axes == 0)
    reject("{} has no axis to count the samples. For one sample a file, set 'samples: files'", array.label());
  if (spec.sample_axis < -axes || spec.sample_axis >= axes) {
    reject("{}.sample_axis is {}, but {} has shape {}", spec.key, spec.sample_axis, array.label(),
           to_string(array.shape));
  }
  return (spec.sample_axis + axes) % axes;
}

// The library does not tell which places of a virtual dataset it made up.
void add_whole(ArrayFile& file, Part part, std::vector<Part>& parts) {
  if (part.array.is_ragged()) {
    reject("{} is ragged: its rows have lengths of their own. Pad them to one length", part.array.label());
  }
  if (part.array.is_virtual && file.has_holes(part.array.name)) {
    reject(
        "{} is virtual, and some of it has no source, or one that was never written in full. Complete it, or give "
        "what is incomplete a fill value",
        part.array.label());
  }
  parts.push_back(std::move(part));
}

// Reading the sources themselves lets their chunks be decoded once, and keeps few of them open.
void add_rows(ArrayFile& file, const Part& whole, std::size_t axis, std::vector<Part>& parts) {
  const auto pieces = file.pieces_along(whole.array, axis);
  if (!pieces || pieces->empty() || whole.array.ends_in_letters) return add_whole(file, whole, parts);
  for (const VirtualPiece& piece : *pieces) {
    parts.push_back({open_array_file(piece.path)->describe(piece.name, whole.array.member, !piece.rows),
                     piece.rows ? whole.axis : std::nullopt, piece.rows.value_or(Range{0, 1})});
    parts.back().array.packing = whole.array.packing;
    parts.back().array.record.scalar.kind = whole.array.record.scalar.kind;
  }
}

void add_groups(ArrayFile& file, const std::string& path, const FieldSpec& spec, std::vector<Part>& parts) {
  std::vector<std::string> groups = file.find_groups(spec.groups);
  if (groups.empty())
    reject("'{}' has no group that matches '{}'. Check data.samples and data.groups", path, spec.groups);
  std::ranges::sort(groups, naturally_before);
  for (const std::string& group : groups) {
    const std::string name = fmt::format("{}{}{}", group, spec.dataset.starts_with('/') ? "" : "/", spec.dataset);
    try {
      file.attributes(name);
    } catch (const InputError& error) {
      reject("{}. If '{}' is not a sample, give data.groups a pattern that leaves it out", error.what(), group);
    }
    add_whole(file, {file.describe(name, spec.member, true), std::nullopt}, parts);
  }
}

// Gives the number of samples added.
std::int64_t add_parts(ArrayFile& file, const std::string& path, const FieldSpec& spec, std::vector<Part>& parts) {
  if (spec.unit == SampleUnit::group) {
    const std::int64_t before = std::ssize(parts);
    add_groups(file, path, spec, parts);
    return std::ssize(parts) - before;
  }
  const bool is_one_sample = spec.unit == SampleUnit::file;
  Part whole{file.describe(spec.dataset, spec.member, is_one_sample), std::nullopt};
  if (is_one_sample) {
    add_whole(file, whole, parts);
  } else {
    const std::size_t axis = sample_axis_of(whole.array, spec);
    whole.axis = axis;
    whole.rows = {0, whole.array.shape[axis]};
    add_rows(file, whole, axis, parts);
  }
  return whole.rows.size();
}

[[noreturn]] void reject_counts(const std::string& first, std::int64_t first_count, const std::string& second,
                                std::int64_t second_count) {
  reject("{} has {} samples, but {} has {}. Each sample must be in both", first, first_count, second, second_count);
}

PartLists survey_share(const std::vector<FileSet>& sets, const std::vector<FieldSpec>& specs, int share, int shares) {
  PartLists lists(specs.size());
  for (const FileSet& set : sets) {
    const Range files = share_of(std::ssize(set.files), share, shares);
    for (std::int64_t index = files.begin; index < files.end; ++index) {
      const std::string& path = set.files[index];
      const auto label = [&](std::size_t field) {
        return fmt::format("'{}', dataset '{}'", path, specs[field].dataset);
      };
      const auto file = open_array_file(path);
      std::int64_t expected = 0;
      for (const std::size_t field : set.fields) {
        const std::int64_t count = add_parts(*file, path, specs[field], lists[field]);
        if (field == set.fields.front()) expected = count;
        if (count != expected) reject_counts(label(set.fields.front()), expected, label(field), count);
      }
    }
  }
  return lists;
}

// On a square grid, no shape shows that a target lies the other way round than its input.
void check_orientation(const Part& input, const Part& target) {
  const auto names_in_sample = [](const Part& part) {
    std::vector<std::string> names = part.array.dimensions;
    if (part.axis && !names.empty()) names.erase(names.begin() + static_cast<std::ptrdiff_t>(*part.axis));
    return names;
  };
  const Shape grid = target.sample_shape();
  const Shape sample = input.sample_shape();
  if (grid.size() < 2 || sample.size() < 2 || !std::equal(grid.end() - 2, grid.end(), sample.end() - 2)) return;
  if (are_reordered(names_in_sample(input), names_in_sample(target))) {
    reject("samples of {} have the dimensions ({}), but those of {} have ({}). Turn one with 'transpose'",
           input.array.label(), join(names_in_sample(input)), target.array.label(), join(names_in_sample(target)));
  }
}

Sources make_sources(PartLists lists, const std::vector<FieldSpec>& specs) {
  Sources sources;
  for (std::vector<Part>& parts : lists) {
    sources.push_back(std::make_shared<const Source>(std::move(parts)));
    const Source& first = *sources.front();
    const Source& last = *sources.back();
    if (last.rows() != first.rows()) reject_counts(first.label(), first.rows(), last.label(), last.rows());
  }
  for (std::size_t later = 1; later < specs.size(); ++later) {
    for (std::size_t input = 0; input < later && specs[input].is_input(); ++input) {
      if (!specs[input].transpose.empty() || !specs[later].transpose.empty()) continue;
      check_orientation(sources[input]->parts().front(), sources[later]->parts().front());
    }
  }
  return sources;
}

}  // namespace

Sources survey(const FileEntries& entries, const std::vector<FieldSpec>& specs) {
  return make_sources(survey_share(list_files(entries), specs, 0, 1), specs);
}

// Not across nodes: each may have copies of its own, with other addresses inside.
Sources survey(const FileEntries& entries, const std::vector<FieldSpec>& specs, Communicator& communicator) {
  const RankPlace place = communicator.place();
  std::vector<FileSet> sets;
  std::string view;
  together(communicator, [&] {
    sets = list_files(entries);
    view = std::filesystem::current_path();
    for (const FileSet& set : sets) view += fmt::format(" {}", stable_hash(join(set.files)));
  });
  const bool same_view = std::ranges::count(communicator.gather_on_node(view), view) == place.local_ranks;
  const int shares = same_view ? place.local_ranks : 1;
  PartLists lists;
  together(communicator, [&] { lists = survey_share(sets, specs, place.local_rank % shares, shares); });
  if (shares > 1) {
    for (const std::string& bytes : communicator.gather_on_node(encode_parts(std::exchange(lists, {})))) {
      PartLists share = decode_parts(bytes);
      lists.resize(share.size());
      for (std::size_t field = 0; field < share.size(); ++field) {
        std::ranges::move(share[field], std::back_inserter(lists[field]));
      }
    }
  }
  Sources sources;
  together(communicator, [&] { sources = make_sources(std::move(lists), specs); });
  return sources;
}

}  // namespace tutti::io
