#include "io/inspect/data_section.h"

#include <algorithm>
#include <numeric>

#include "io/inspect/run_file_text.h"
#include "io/inspect/series.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr double kMostClasses = 100'000;
constexpr double kMostClassesInFloats = 1000;

Keys locate(const Role& role) {
  Keys keys{"dataset: " + as_yaml(role.dataset->path)};
  if (!role.variable->member.empty()) keys.push_back("field: " + as_yaml(role.variable->member));
  if (role.sample_axis > 0) keys.emplace_back("sample_axis: -1");
  return keys;
}

bool holds_tokens(const Role& role) {
  return role.variable->kind == VariableEntry::Kind::integer && role.variable->values.lowest >= 0 &&
         !role.variable->packing.is_scaled() && role.sample_shape().size() <= 1 &&
         role.is_called({"token", "id", "text", "word"});
}

bool has_channels_last(const Shape& sample) {
  if (sample.size() < 3) return false;
  const std::int64_t shortest_side = *std::min_element(sample.begin(), sample.end() - 1);
  return sample[0] > 4 && (sample.back() <= 4 || (sample.back() <= 32 && 2 * sample.back() <= shortest_side));
}

void add_channels_first(const Shape& sample, Keys& keys) {
  Shape order(sample.size());
  std::iota(order.begin() + 1, order.end(), 0);
  order[0] = std::ssize(sample) - 1;
  keys.push_back("transpose: " + to_string(order));
}

// Of samples that differ in size: the least that they have on the axes that are not channels.
Shape common_extent(const VariableEntry& variable) {
  const Shape& least = variable.least;
  if (has_channels_last(least) && least.back() == variable.most.back()) return {least.begin(), least.end() - 1};
  return axes_from(least, least.size() > 2 && least[0] == variable.most[0] && least[0] <= 16 ? 1 : 0);
}

// Puts the channels where models take them, and measures each.
void add_normalisation(const Role& role, bool may_transpose, bool fills, Keys& keys) {
  if (const Shape& least = role.variable->least; !least.empty()) {
    if (common_extent(*role.variable) == least) {
      keys[0] = fmt::format("dataset: [{}]", as_yaml(role.dataset->path));  // which adds an axis for the channel
    } else if (has_channels_last(least)) {
      add_channels_first(least, keys);
    }
    if (fills) keys.emplace_back("fill: mean");
    keys.insert(keys.end(), {"channel_axis: 0", "mean: auto", "std: auto"});
    return;
  }
  const Shape sample = role.sample_shape();
  const bool is_picture = sample.size() == 2 && (role.is_called({"image", "img", "pixel"}) || sample[0] == sample[1]);
  const bool is_sequence = sample.size() == 2 && !is_picture && sample[1] < sample[0];
  const bool transposes = may_transpose && has_channels_last(sample);
  if (transposes) add_channels_first(sample, keys);
  if (is_picture) keys.push_back("shape: " + to_string(concatenate({1}, sample)));
  if (is_sequence) keys.emplace_back("channel_axis: -1");
  const std::int64_t channels = sample.empty() || is_picture ? 1
                                : transposes || is_sequence  ? sample.back()
                                                             : sample[0];
  if (channels <= kMostAutoChannels) {
    if (fills) keys.emplace_back("fill: mean");
    keys.insert(keys.end(), {"mean: auto", "std: auto"});
  } else if (const ValueSample& values = role.variable->values; fills && values.lowest <= values.highest) {
    const Packing& packing = role.variable->packing;
    keys.push_back(
        fmt::format("fill: {:#.6g}", std::midpoint(values.lowest, values.highest) * packing.scale + packing.offset));
  }
}

// `keys` are those that locate one of them.
void join_as_channels(const std::vector<Role>& roles, bool fills, Keys& keys) {
  const bool are_members = !roles[0].variable->member.empty();
  Keys names;
  for (const Role& each : roles) names.push_back(as_yaml(are_members ? each.variable->member : each.dataset->path));
  keys[are_members ? 1 : 0] = fmt::format("{}: [{}]", are_members ? "field" : "dataset", join(names));
  if (!roles[0].sample_shape().empty()) keys.emplace_back(are_members ? "channel_axis: -1" : "channel_axis: 0");
  if (fills) keys.emplace_back("fill: mean");
  keys.insert(keys.end(), {"mean: auto", "std: auto"});
}

// The length of one of the lists of names that tutti import stores.
std::optional<std::int64_t> stored_count(const Catalog& catalog, std::string_view name) {
  const auto found = std::ranges::find(catalog.datasets, name, &DatasetEntry::path);
  if (!catalog.has_known_roles() || found == catalog.datasets.end() || found->shape.size() != 1) return std::nullopt;
  return found->shape[0];
}

class Section {
 public:
  Section(const Catalog& catalog, const Pairing& pairing)
      : catalog_(catalog), input_(pairing.input), channels_(pairing.channels) {
    input_keys_ = locate(input_);
    if (!input_.variable->least.empty() && !input_.is_list()) patch_ = common_extent(*input_.variable);
    for (std::int64_t& side : patch_) side = std::min<std::int64_t>(side, patch_.size() > 2 ? 64 : 256);
    if (pairing.target) {
      describe_target(*pairing.target);
    } else if (!catalog.has_known_roles()) {
      split_table();
    }
    describe_input();
    if (!target_keys_.empty() && may_lack_values(*pairing.target.value_or(input_).variable)) {
      target_keys_.emplace_back("fill: 0");
      comments_.emplace_back("The target's fill stands in for nothing: it leaves missing targets out of the loss.");
    }
  }

  [[nodiscard]] std::string text(const std::string& path) const {
    const DatasetEntry& dataset = *input_.dataset;
    const bool is_one_sample = !input_.sample_axis && dataset.groups == 0;
    const std::optional<std::string> by_date =
        input_.sample_axis ? split_by_date(path, catalog_, dataset, *input_.sample_axis) : std::nullopt;
    std::string text =
        "data:\n" + by_date.value_or("  train: " + as_yaml(is_one_sample ? pattern_of(path) : path) + "\n");
    text += is_one_sample ? "  samples: files\n" : group_keys(dataset);
    text += fmt::format("  input: {{{}}}\n", join(input_keys_));
    text += target_keys_.empty()
                ? "  # No target was found. If it is in another file: train: {input: FILES, target: FILES}\n"
                : fmt::format("  target: {{{}}}\n", join(target_keys_));
    if (!patch_.empty()) text += fmt::format("  patches: {{size: {}}}\n", to_string(patch_));
    const std::int64_t batch = batch_size_for(element_count(patch_.empty() ? input_.sample_shape() : patch_));
    text += fmt::format("  batch_size: {}\n", holds_tokens(input_) ? std::min<std::int64_t>(batch, 32) : batch);
    for (const std::string& comment : comments_) text += "# " + comment + "\n";
    return text;
  }

 private:
  [[nodiscard]] std::int64_t token_count(const Role& role) const {
    if (const auto words = stored_count(catalog_, "vocabulary")) return *words;
    if (role.variable->type == "uint8") return 256;
    return static_cast<std::int64_t>(std::clamp(role.variable->values.highest, 0.0, 1e18)) + 1;
  }

  // Its members that are ragged alike go side by side.
  void describe_list() {
    const ValueSample& values = input_.variable->values;
    Keys members;
    bool fills = may_lack_values(*input_.variable);
    for (const VariableEntry& each : input_.dataset->variables) {
      if (!is_usable(*input_.dataset, each) || !each.is_ragged || each.values.count != values.count ||
          each.shape != input_.variable->shape)
        continue;
      members.push_back(as_yaml(each.member));
      fills = fills || may_lack_values(each);
    }
    if (members.size() > 1) input_keys_.back() = fmt::format("field: [{}]", join(members));
    if (members.size() > 1 || input_.sample_shape().size() > 1) {
      input_keys_.emplace_back("channel_axis: -1");
      if (fills) input_keys_.emplace_back("fill: mean");
      input_keys_.insert(input_keys_.end(), {"mean: auto", "std: auto"});
    } else if (fills) {
      input_keys_.emplace_back("fill: 0");
    }
    input_keys_.push_back(
        fmt::format("pad_to: {}", input_.variable->is_ragged ? values.longest_row : input_.variable->most[0]));
    if (!values.is_all) comments_.emplace_back("pad_to is the longest row that was sampled. A longer one is an error.");
  }

  void describe_input() {
    if (input_.is_list()) return describe_list();
    if (!channels_.empty()) {
      const auto lacks_values = [](const Role& each) { return may_lack_values(*each.variable); };
      join_as_channels(channels_, std::ranges::any_of(channels_, lacks_values), input_keys_);
      return;
    }
    if (holds_tokens(input_)) {
      if (input_.variable->values.missing > 0) input_keys_.emplace_back("fill: 0");
      const bool is_sure = catalog_.has_known_roles();
      comments_.insert(comments_.begin(),
                       fmt::format("The first layer is an embedding with {}{} rows{}.", is_sure ? "" : "at least ",
                                   token_count(input_), catalog_.importer == "documents" ? " and padding_id: 0" : ""));
      return;
    }
    add_normalisation(input_, catalog_.importer != "images", may_lack_values(*input_.variable), input_keys_);
  }

  void advise_classes(std::int64_t count, bool is_sure) {
    comments_.push_back(fmt::format("With loss: cross_entropy, the last layer gives {} classes{}.", count,
                                    is_sure ? "" : ", going by the values that were sampled"));
  }

  void describe_target(const Role& target) {
    target_keys_ = locate(target);
    const VariableEntry& variable = *target.variable;
    const ValueSample& values = variable.values;
    const Shape sample = target.sample_shape();
    if (const auto classes = stored_count(catalog_, "classes")) {
      advise_classes(*classes, true);
      return;
    }
    if (holds_tokens(input_) && sample == input_.sample_shape() && target.is_called({"next"})) {
      advise_classes(token_count(target), !catalog_.importer.empty() || values.is_all);
      return;
    }
    if (variable.kind == VariableEntry::Kind::names) {
      advise_classes(std::max(variable.enum_size, std::ssize(values.texts)), variable.enum_size > 0 || values.is_all);
      return;
    }
    const bool may_be_classes = catalog_.importer != "csv" && !variable.packing.is_scaled();
    const Range one_hot = values.one_hot.value_or(Range{});
    if (may_be_classes && one_hot.size() > 0 && sample.size() == 1 && target.sample_axis.value_or(0) == 0) {
      if (one_hot.size() < sample[0]) target_keys_.push_back(selection(one_hot));
      target_keys_.emplace_back("one_hot: true");
      advise_classes(one_hot.size(), true);
      return;
    }
    if (may_be_classes && holds_classes(target)) {
      const int first = values.lowest == 1 && values.highest > 1 ? 1 : 0;
      if (first == 1) target_keys_.emplace_back("first_class: 1");
      advise_classes(std::max<std::int64_t>(static_cast<std::int64_t>(values.highest) + 1 - first, 2), values.is_all);
      return;
    }
    const bool is_multi_label = may_be_classes && values.are_whole && values.lowest == 0 && values.highest == 1;
    if (!is_multi_label && !channels_.empty() && !input_.sample_shape().empty()) {
      join_as_channels({target}, false, target_keys_);
    } else if (!is_multi_label) {
      add_normalisation(target, true, false, target_keys_);
    } else if (has_channels_last(sample)) {
      add_channels_first(sample, target_keys_);
    }
    const std::int64_t count = variable.least.empty()
                                   ? element_count(sample)
                                   : element_count(variable.least) /
                                         std::max<std::int64_t>(element_count(common_extent(variable)), 1) *
                                         element_count(patch_);
    comments_.push_back(fmt::format("With loss: {}, the last layer gives {} value{}.",
                                    is_multi_label ? "binary_cross_entropy" : "mse", count, count == 1 ? "" : "s"));
  }

  // One for a sample, or one for each of its pixels or steps.
  [[nodiscard]] bool holds_classes(const Role& target) const {
    const ValueSample& values = target.variable->values;
    const bool is_integer = target.variable->kind == VariableEntry::Kind::integer;
    if (values.count == 0 || !values.are_whole || values.lowest < 0 || values.lowest > values.highest ||
        values.highest >= (is_integer ? kMostClasses : kMostClassesInFloats)) {
      return false;
    }
    Shape sample = target.sample_shape();
    std::erase(sample, 1);
    const Shape input = input_.sample_shape();
    if (sample.empty()) return true;
    if (!is_integer || (input.size() < 2 && !holds_tokens(input_))) return false;
    const bool is_map =
        target.is_called({"label", "mask", "class", "y", "seg", "segmentation"}) || values.highest < 100;
    return is_map && !std::ranges::search(input, sample).empty();
  }

  static std::string selection(Range columns) { return fmt::format("select: \"{}:{}\"", columns.begin, columns.end); }

  // A lone table may hold its own target, in its last columns.
  void split_table() {
    const Shape sample = input_.sample_shape();
    if (sample.size() != 1 || holds_tokens(input_) || input_.is_list()) return;
    const ValueSample& values = input_.variable->values;
    const Range useful{values.first_column_counts ? 1 : 0, sample[0] - (values.last_column_counts ? 1 : 0)};
    if (useful.size() < 2) return;
    const bool has_classes = values.one_hot && values.one_hot->begin > useful.begin;
    const Range columns = has_classes ? *values.one_hot : Range{useful.end - 1, useful.end};
    target_keys_ = input_keys_;
    target_keys_.push_back(selection(columns));
    input_keys_.push_back(selection({useful.begin, columns.begin}));
    if (has_classes) {
      target_keys_.emplace_back("one_hot: true");
      advise_classes(columns.size(), true);
    } else {
      target_keys_.insert(target_keys_.end(), {"mean: auto", "std: auto"});
      comments_.emplace_back("The file has no other target, so a column is taken.");
      comments_.emplace_back("With loss: mse, the last layer gives 1 value.");
    }
  }

  const Catalog& catalog_;
  Role input_;
  std::vector<Role> channels_;
  Shape patch_;  // for samples that differ in size
  Keys input_keys_;
  Keys target_keys_;
  std::vector<std::string> comments_;
};

}  // namespace

std::string data_section(const std::string& path, const Catalog& catalog, const Pairing& pairing) {
  return Section(catalog, pairing).text(path);
}

}  // namespace tutti::io
