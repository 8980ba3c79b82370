#include "trainer/spec/data_spec.h"

#include <set>
#include <tuple>

#include "runtime/base/error.h"

namespace tutti {
namespace {

constexpr Bounds kFraction{0, 1, false, false, "a number between 0 and 1"};
constexpr std::int64_t kFewestAxis = -32;

bool is_map(const Setting& setting) { return setting.value().kind == Value::Kind::map; }

bool is_word(const Setting& setting, std::string_view word) {
  return setting.value().kind == Value::Kind::scalar && setting.value().text == word;
}

std::vector<std::string> read_texts(const Setting& setting) {
  std::vector<std::string> texts;
  for (const Setting& item : setting.one_or_more()) texts.push_back(item.text());
  return texts;
}

DataFiles read_files(const Setting& setting) {
  DataFiles files;
  if (is_map(setting)) setting.allow({"input", "target"});
  for (const char* key : {"input", "target"})
    files.entries.push_back(read_texts(is_map(setting) ? setting.at(key) : setting));
  return files;
}

DataFiles read_validation(const Setting& setting) {
  if (is_map(setting)) setting.allow({"input", "target", "fraction"});
  if (const auto fraction = setting.find("fraction")) {
    setting.allow({"fraction"});
    DataFiles files;
    files.fraction = fraction->number(kFraction);
    return files;
  }
  const std::string& text = setting.value().text;
  if (!is_map(setting) && text.starts_with("0.") && text.find_first_not_of("0123456789", 2) == std::string::npos) {
    setting.complain(fmt::format("names files. To split off a part of the training set, write {{fraction: {}}}", text));
  }
  return read_files(setting);
}

io::SampleUnit read_unit(const Setting& samples) {
  return samples.choice<io::SampleUnit>(
      {{"rows", io::SampleUnit::row}, {"files", io::SampleUnit::file}, {"groups", io::SampleUnit::group}});
}

void read_layout(const Setting& data, const Setting& field, io::FieldSpec& spec) {
  spec.dataset = field.at("dataset").text();
  if (const auto member = field.find("field")) spec.member = member->text();
  spec.unit = read_unit(data.get("samples", "rows"));
  if (const auto samples = field.find("samples")) spec.unit = read_unit(*samples);
  if (spec.unit == io::SampleUnit::group) spec.groups = data.get("groups", "'*'").text();
  const Setting sample_axis = field.get("sample_axis", "0");
  spec.sample_axis = sample_axis.integer(kFewestAxis);
  if (spec.unit != io::SampleUnit::row && spec.sample_axis != 0) {
    sample_axis.complain("needs 'samples: rows', since a file or a group holds one sample; remove it");
  }
  if (const auto select = field.find("select")) {
    const std::string text = select->text();
    try {
      spec.select = io::parse_slices(text);
    } catch (const InputError& error) {
      select->complain(error.what());
    }
  }
  if (const auto transpose = field.find("transpose")) spec.transpose = transpose->integers(kFewestAxis);
  if (const auto shape = field.find("shape")) spec.shape = shape->integers(1);
  const bool gives_axis = field.find("channel_axis").has_value();
  const Setting axis = field.get("channel_axis", "0");
  if (!gives_axis) axis.value().where = kImpliedByModel;
  spec.channel_axis = axis.integer(kFewestAxis);
  if (const auto fill = field.find("fill")) {
    spec.fill = is_word(*fill, "mean") ? std::vector{0.0} : fill->numbers(kAnyNumber);
  }
  if (const auto dimensions = field.find("dimensions")) spec.dimensions = read_texts(*dimensions);
}

Measured read_normalisation(const Setting& field, io::FieldSpec& spec) {
  const Setting mean = field.get("mean", "0");
  const Setting deviation = field.get("std", "1");
  const bool fills_with_mean = !spec.is_target && !spec.fill.empty() && is_word(field.at("fill"), "mean");
  const Measured measured{is_word(mean, "auto"), is_word(deviation, "auto"), fills_with_mean};
  if (!measured.mean) spec.mean = mean.numbers(kAnyNumber);
  if (!measured.deviation) spec.deviation = deviation.numbers(kPositive);
  return measured;
}

void read_classes(const Setting& target, ops::LossKind loss, io::FieldSpec& spec) {
  if (target.find("mean") || target.find("std")) {
    target.complain("holds classes, which cannot be normalised; remove 'mean' and 'std'");
  }
  const Setting one_hot = target.get("one_hot", "false");
  spec.one_hot = one_hot.boolean();
  spec.first_class = target.get("first_class", "0").integer(-kLargestCount);
  if (spec.one_hot && loss != ops::LossKind::cross_entropy) one_hot.complain("needs the loss cross_entropy; remove it");
  if (spec.one_hot && spec.first_class != 0) one_hot.complain("counts classes from 0; remove 'first_class'");
  if (const auto classes = target.find("classes")) {
    spec.class_names = read_texts(*classes);
    std::set<std::string_view> seen;
    for (const std::string& name : spec.class_names) {
      if (!seen.insert(name).second) classes->complain(fmt::format("lists '{}' twice", name));
    }
  }
}

void refuse_class_keys(const Setting& target) {
  const auto one_hot = target.find("one_hot");
  const auto first_class = target.find("first_class");
  if (target.find("classes") || (one_hot && one_hot->boolean()) ||
      (first_class && first_class->integer(-kLargestCount) != 0)) {
    target.complain("holds values under this loss, not classes; remove 'one_hot', 'first_class' and 'classes'");
  }
}

void read_fields(const Setting& data, const ops::LossSettings& loss, DataSpec& config) {
  std::vector<std::string> keys{"dataset", "field", "samples", "sample_axis", "select",       "transpose",
                                "shape",   "fill",  "mean",    "std",         "channel_axis", "dimensions"};
  const Setting input = data.at("input");
  input.allow(keys);
  config.input.key = "data.input";
  read_layout(data, input, config.input);
  config.measured[0] = read_normalisation(input, config.input);

  const Setting target = data.at("target");
  keys.insert(keys.end(), {"one_hot", "first_class", "classes"});
  target.allow(keys);
  config.target.key = "data.target";
  config.target.is_target = true;
  config.target.holds_classes = loss.has_accuracy();
  read_layout(data, target, config.target);
  if (config.target.holds_classes) {
    read_classes(target, loss.kind, config.target);
  } else {
    refuse_class_keys(target);
    config.measured[1] = read_normalisation(target, config.target);
  }
  const auto groups = data.find("groups");
  if (groups && config.input.unit != io::SampleUnit::group && config.target.unit != io::SampleUnit::group) {
    groups->complain("needs 'samples: groups'");
  }
}

io::Pixels read_pixels(const Setting& setting, std::int64_t least) {
  const std::vector<std::int64_t> numbers = setting.integers(least);
  if (numbers.size() > 2) setting.complain("must be a number, or [height, width]");
  return {numbers.front(), numbers.back()};
}

io::Augmentation read_augmentation(const Setting& augment) {
  augment.allow({"crop", "flip", "cutout", "fill"});
  io::Augmentation augmentation;
  if (const auto crop = augment.find("crop")) {
    crop->allow({"size", "padding"});
    if (const auto size = crop->find("size")) augmentation.crop_size = read_pixels(*size, 1);
    augmentation.padding = read_pixels(crop->get("padding", "0"), 0);
  }
  if (const auto flips = augment.find("flip")) {
    for (const Setting& flip : flips->one_or_more()) {
      augmentation.flips.at(flip.choice<std::size_t>({{"horizontal", 1}, {"vertical", 0}})) = true;
    }
  }
  if (const auto cutout = augment.find("cutout")) augmentation.cutout = read_pixels(*cutout, 0);
  augmentation.fill = augment.get("fill", "0").number(kAnyNumber);
  return augmentation;
}

io::ShuffleSettings read_shuffle(const Setting& data) {
  const auto count = [&](const std::string& key) -> std::int64_t {
    const auto setting = data.find(key);
    if (!setting || is_word(*setting, "auto")) return 0;
    if (key == "shuffle_window" && is_word(*setting, "all")) return io::ShuffleSettings::kAll;
    return setting->integer(1, key == "shuffle_lanes" ? 1 << 20 : kMaxElements);
  };
  return {count("shuffle_window"), count("shuffle_block"), count("shuffle_lanes")};
}

// A stored run that records its rows but no split_seed drew them with its seed.
std::uint64_t read_split_seed(const Setting& data, std::uint64_t seed) {
  if (const auto given = data.find("split_seed")) return given->integer(0, std::numeric_limits<std::int64_t>::max());
  return data.find("split_rows") ? seed : 0;
}

}  // namespace

DataSpec read_data(const Setting& data, const ops::LossSettings& loss, std::uint64_t seed) {
  data.allow({"train",         "validation", "samples",        "groups",
              "input",         "target",     "batch_size",     "batch_size_per_rank",
              "augment",       "shuffle",    "shuffle_window", "shuffle_block",
              "shuffle_lanes", "memory",     "threads",        "prefetch",
              "sample_shapes", "split_rows", "split_seed",     "imported"});
  DataSpec config;
  config.train = read_files(data.at("train"));
  if (const auto validation = data.find("validation")) config.validation = read_validation(*validation);
  config.split_seed = read_split_seed(data, seed);
  read_fields(data, loss, config);
  config.batch_size = data.one_of("batch_size", "batch_size_per_rank").integer(1);
  config.batch_is_per_rank = !data.find("batch_size");
  config.shuffle = data.get("shuffle", "true").boolean();
  config.prefetch = static_cast<std::size_t>(data.get("prefetch", "8").integer(1, 65536));
  config.loading.memory = data.get("memory", "4GiB").bytes();
  config.loading.threads = static_cast<int>(data.get("threads", "4").integer(1, 256));
  config.loading.shuffle = read_shuffle(data);
  if (const auto augment = data.find("augment")) config.loading.augmentation = read_augmentation(*augment);
  return config;
}

void inherit_data_choices(Value& now, Value& earlier) {
  const Setting data = Setting(now, "").at("data");
  const Setting before = Setting(earlier, "").at("data");
  if (before.find("split_rows")) std::ignore = before.get("split_seed", Setting(earlier, "").at("seed").value().text);
  for (const char* key : {"split_rows", "split_seed"}) {
    if (const auto stored = before.find(key)) std::ignore = data.get(key, stored->value().text);
  }
  for (const char* field : {"input", "target"}) {
    Value& axis = data.at(field).at("channel_axis").value();
    if (axis.where == kImpliedByModel) axis.text = before.at(field).at("channel_axis").value().text;
  }
}

}  // namespace tutti
