#include "io/inspect/pairing.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "io/files/unicode.h"

namespace tutti::io {
namespace {

// On a last axis, fewer than this are channels rather than samples.
constexpr std::int64_t kFewestOnLastAxis = 17;
constexpr std::size_t kMostRoles = 600;

std::vector<std::string> words_in(std::string_view name) {
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  const auto is_upper = [](char c) { return c >= 'A' && c <= 'Z'; };
  std::vector<std::string> words(1);
  for (std::size_t i = 0; i < name.size(); ++i) {
    const bool is_letter = is_lower(name[i]) || is_upper(name[i]);
    if (!is_letter || (i > 0 && is_lower(name[i - 1]) && is_upper(name[i]))) words.emplace_back();
    if (is_letter) words.back() += lower_case(name.substr(i, 1));
  }
  return words;
}

bool has_word(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words_in(name), [&](const std::string& word) {
    const std::string_view singular = std::string_view(word).substr(0, word.size() - (word.ends_with('s') ? 1 : 0));
    return std::ranges::count(words, word) > 0 || std::ranges::count(words, singular) > 0;
  });
}

// A role with its marks, which are worked out once.
struct Candidate {
  Role role;
  std::int64_t samples;
  std::string split;
  std::string parent;
  double as_input;
  double as_target;
};

bool is_row_index(const Role& role) {
  const ValueSample& values = role.variable->values;
  return values.are_distinct && !is_called_target(role) &&
         (values.first_column_counts || role.is_called({"id", "idx", "index", "indices", "row", "number"}));
}

bool is_bookkeeping(const Role& role) {
  return role.is_called({"id", "index", "name", "file", "filename", "path", "time", "weight", "grid"});
}

Candidate rate(const Role& role) {
  const VariableEntry& variable = *role.variable;
  const std::string path = role.dataset->full_path();
  Candidate candidate{
      role, role.sample_axis ? variable.shape[*role.sample_axis] : 1, {}, path.substr(0, path.rfind('/') + 1), 0, 0};
  if (has_word(path, {"val", "valid", "validation", "dev"})) candidate.split = "validation";
  if (has_word(path, {"test", "testing"})) candidate.split = "test";
  if (has_word(path, {"train", "training"})) candidate.split = "train";

  const bool says_target = is_called_target(role);
  const bool says_input = role.is_called({"x", "data", "image", "img", "input", "feature", "token", "pixel", "signal"});
  double common = candidate.split == "train" ? 4 : candidate.split.empty() ? 0 : -4;
  if (role.sample_axis > 0) common -= 3;
  if (is_bookkeeping(role) && !says_input) common -= 5;
  if (role.sample_axis) common += std::log2(static_cast<double>(candidate.samples)) / 4;

  const double size = std::log2(static_cast<double>(element_count(role.sample_shape())));
  const ValueSample& values = variable.values;
  const bool has_few_values = values.count > 0 && values.are_whole && values.highest - values.lowest < 1000;
  candidate.as_input = common + std::min(size, 12.0) + size / 16 + (says_target ? -10 : says_input ? 4 : 0);
  candidate.as_target = common +
                        (says_target  ? 10
                         : says_input ? -4
                                      : 0) +
                        (has_few_values || values.one_hot ? 2 : 0) - size / 16;
  return candidate;
}

std::vector<Candidate> candidates_in(const Catalog& catalog, bool by_rows) {
  std::vector<Candidate> found;
  for (const DatasetEntry& dataset : catalog.datasets) {
    for (const VariableEntry& variable : dataset.variables) {
      if (!is_usable(dataset, variable) || found.size() >= kMostRoles) continue;
      if (catalog.has_known_roles() ? variable.type == "text" : is_row_index({&dataset, &variable, std::nullopt}))
        continue;
      const Shape& shape = dataset.shape;
      if (variable.is_ragged && (!by_rows || shape.size() != 1 || dataset.groups > 0)) continue;
      if (!by_rows || dataset.groups > 0) {
        found.push_back(rate({&dataset, &variable, std::nullopt}));
      } else if (!shape.empty()) {
        if (shape[0] > 1 || !catalog.importer.empty()) found.push_back(rate({&dataset, &variable, 0}));
        if (shape.size() > 1 && shape.back() >= kFewestOnLastAxis) {
          found.push_back(rate({&dataset, &variable, shape.size() - 1}));
        }
      }
    }
  }
  return found;
}

bool can_be_input(const Candidate& candidate) { return candidate.role.variable->kind != VariableEntry::Kind::names; }

bool go_together(const Candidate& input, const Candidate& target) {
  const DatasetEntry& a = *input.role.dataset;
  const DatasetEntry& b = *target.role.dataset;
  return input.role.variable != target.role.variable && !target.role.is_list() &&
         (target.role.variable->least.empty() || !(input.role.variable->least.empty() || input.role.is_list())) &&
         input.samples == target.samples && input.split == target.split && a.groups == b.groups &&
         a.groups_glob == b.groups_glob;
}

bool is_side_of_map(const std::string& dimension) {
  return has_word(dimension, {"x", "y", "lat", "lon", "latitude", "longitude"});
}

bool is_map(const DatasetEntry& dataset) { return std::ranges::count_if(dataset.dimensions, is_side_of_map) > 1; }

// The lines of a map are no samples.
bool cuts_a_map(const Role& role) {
  return role.sample_axis && is_map(*role.dataset) && is_side_of_map(role.dataset->dimensions[*role.sample_axis]);
}

std::vector<Role> channels_beside(const Role& input, const Role& target, const std::vector<Candidate>& candidates) {
  const DatasetEntry& own = *input.dataset;
  const bool is_column = input.sample_shape().empty();
  const bool is_on_targets_grid =
      is_map(own) && input.sample_shape().size() == 2 && input.variable->shape == target.variable->shape;
  const auto is_measured = [](const Role& role) {
    return !is_bookkeeping(role) && !is_called_target(role) && !role.is_called({"token", "text", "word"}) &&
           !role.dataset->clock && !role.variable->is_ragged && role.variable->least.empty();
  };
  if (!is_measured(input) || (!is_column && !is_on_targets_grid)) return {};
  const Candidate lead = rate(input);
  std::vector<Role> channels;
  for (const Candidate& each : candidates) {
    const Role& role = each.role;
    const bool lies_beside = input.variable->member.empty() ? role.variable->member.empty() : role.dataset == &own;
    if (lies_beside && can_be_input(each) && is_measured(role) && role.variable != target.variable &&
        std::tie(each.parent, each.split, role.sample_axis, role.variable->shape, role.dataset->dimensions) ==
            std::tie(lead.parent, lead.split, input.sample_axis, input.variable->shape, own.dimensions)) {
      channels.push_back(role);
    }
  }
  return is_column && channels.size() == 1 ? std::vector<Role>{} : channels;
}

std::optional<Pairing> best_pair(const std::vector<Candidate>& candidates) {
  std::optional<Pairing> best;
  double best_mark = 0;
  for (const Candidate& input : candidates) {
    for (const Candidate& target : candidates) {
      if (!can_be_input(input) || cuts_a_map(input.role) || !go_together(input, target)) continue;
      const double mark = input.as_input + target.as_target + (input.parent == target.parent ? 2 : 0);
      if (!best || mark > best_mark) std::tie(best, best_mark) = std::pair(Pairing{input.role, target.role, {}}, mark);
    }
  }
  if (best && best->target) best->channels = channels_beside(best->input, *best->target, candidates);
  return best;
}

}  // namespace

bool is_name_of_time(std::string_view name) {
  return has_word(name, {"time", "date", "datetime", "timestamp"}) || name == "t" ||
         (has_word(name, {"t"}) && has_word(name, {"coordinate"}));
}

bool is_usable(const DatasetEntry& dataset, const VariableEntry& variable) {
  if (!dataset.problem.empty() || dataset.is_axis || variable.kind == VariableEntry::Kind::other) return false;
  if (variable.is_ragged && (variable.kind == VariableEntry::Kind::names || variable.values.longest_row == 0))
    return false;
  const ValueSample& values = variable.values;
  const bool names_each_sample = std::ssize(values.texts) == values.count && values.count > 1;
  return element_count(variable.shape) > 0 && !names_each_sample && !dataset.path.starts_with("#refs#") &&
         !dataset.path.starts_with("#subsystem#");
}

bool is_called_target(const Role& role) {
  return role.is_called({"y", "label", "target", "class", "next", "mask", "output", "category", "truth"});
}

Shape Role::sample_shape() const {
  Shape shape = variable->shape;
  if (variable->is_ragged) shape.insert(shape.begin() + std::ssize(dataset->shape), variable->values.longest_row);
  if (sample_axis) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(*sample_axis));
  return shape;
}

bool Role::is_list() const {
  const Shape& least = variable->least;
  return variable->is_ragged ||
         (!least.empty() && least.size() <= 2 && axes_from(least, 1) == axes_from(variable->most, 1));
}

bool Role::is_called(std::initializer_list<std::string_view> words) const {
  return has_word(variable->member.empty() ? dataset->path.substr(dataset->path.rfind('/') + 1) : variable->member,
                  words);
}

std::optional<Pairing> find_pairing(const Catalog& catalog) {
  std::vector<Candidate> by_rows = candidates_in(catalog, true);
  // Beside a sparse matrix, single numbers only annotate its rows.
  const auto is_wide = [](const Candidate& each) { return element_count(each.role.sample_shape()) > 1; };
  if (catalog.has_sparse_matrix && std::ranges::none_of(by_rows, is_wide)) return std::nullopt;
  if (std::optional<Pairing> pair = best_pair(by_rows)) return pair;
  // Nothing counts the same samples as anything else, so the file may be one sample.
  if (catalog.importer.empty()) {
    if (std::optional<Pairing> pair = best_pair(candidates_in(catalog, false))) return pair;
  }
  std::erase_if(by_rows, [](const Candidate& each) { return !can_be_input(each) || each.role.sample_axis > 0; });
  if (by_rows.empty()) return std::nullopt;
  return Pairing{std::ranges::max(by_rows, {}, &Candidate::as_input).role, std::nullopt, {}};
}

}  // namespace tutti::io
