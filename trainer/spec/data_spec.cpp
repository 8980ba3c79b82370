#include "trainer/spec/data_spec.h"

#include <tuple>

#include "runtime/base/error.h"
#include "trainer/spec/augment_spec.h"
#include "trainer/spec/layout_spec.h"
#include "trainer/spec/rules_spec.h"

namespace tutti {
namespace {

bool is_map(const Setting& setting) { return setting.value().kind == Value::Kind::map; }

// Reads data.train and data.validation. Their keys give way to fields of the same name.
class SplitReader {
 public:
  SplitReader(const Setting& data, const std::vector<io::FieldSpec>& fields, const std::vector<std::string>& names)
      : data_(data), fields_(fields), names_(names), rules_(read_common_rules(data, fields)) {}

  [[nodiscard]] DataFiles train() const {
    const Setting train = data_.at("train");
    DataFiles files = read(train, files_in(train));
    read_training_rules(data_, files.rules);
    if (std::optional<io::PatchSpec>& patches = files.rules.patches; patches && patches->foreground) {
      patches->foreground->files = files_of(files_in(train), patches->foreground->field);
    }
    return files;
  }

  // `by` belongs to the training files, which a fraction is drawn from.
  [[nodiscard]] DataFiles validation(const Setting& setting, io::SampleRules& training) const {
    const std::optional<Setting> fraction = setting.find("fraction");
    if (fraction && (has_key(setting, "fraction") || setting.value().children.size() == 1)) {
      setting.allow({"fraction", "by"});
      if (const auto by = setting.find("by")) training.by = read_column(data_, *by, by->text());
      return {{}, fraction->number(kBetweenZeroAndOne), {}};
    }
    if (has_key(setting, "by")) setting.complain("needs a 'fraction' beside 'by'");
    const std::string& text = setting.value().text;
    if (!is_map(setting) && text.starts_with("0.") && text.find_first_not_of("0123456789", 2) == std::string::npos) {
      setting.complain(
          fmt::format("names files. To split off a part of the training set, write {{fraction: {}}}", text));
    }
    const bool shares_files = has_key(setting, "where") && !has_key(setting, "files");
    return read(setting, files_in(shares_files ? data_.at("train") : setting));
  }

 private:
  [[nodiscard]] bool has_key(const Setting& setting, const std::string& key) const {
    return setting.find(key) && std::ranges::count(names_, key) == 0;
  }

  [[nodiscard]] Setting files_in(const Setting& split) const {
    return has_key(split, "files") || has_key(split, "where") ? split.at("files") : split;
  }

  static std::vector<std::string> files_of(const Setting& files, const io::FieldSpec& field) {
    return (is_map(files) ? files.at(field.section) : files).texts();
  }

  [[nodiscard]] DataFiles read(const Setting& split, const Setting& files) const {
    DataFiles result{{}, 0, rules_};
    result.rules.key = split.path();
    std::vector<std::string> keys = names_;
    if (&split.value() != &files.value()) {
      split.allow({"files", "where"});
      if (const auto where = split.find("where")) result.rules.where = read_where(data_, *where);
    } else {
      keys.insert(keys.end(), {"files", "where"});
      if (split.value().key == "validation") keys.emplace_back("fraction");
    }
    if (is_map(files)) files.allow(keys);
    for (const io::FieldSpec& field : fields_) result.entries.push_back(files_of(files, field));
    return result;
  }

  const Setting& data_;
  const std::vector<io::FieldSpec>& fields_;
  const std::vector<std::string>& names_;
  io::SampleRules rules_;
};

io::ShuffleSettings read_shuffle(const Setting& data) {
  const auto count = [&](const std::string& key) -> std::int64_t {
    const auto setting = data.find(key);
    if (!setting || setting->is("auto")) return 0;
    if (key == "shuffle_window" && setting->is("all")) return io::ShuffleSettings::kAll;
    return setting->integer(1, key == "shuffle_lanes" || key == "shuffle_ranks" ? 1 << 20 : kMaxElements);
  };
  const std::int64_t lanes = count("shuffle_lanes");
  const std::int64_t ranks = count("shuffle_ranks");
  if (lanes > 0 && ranks > 0) data.at("shuffle_ranks").complain("takes the place of shuffle_lanes. Set one to auto");
  return {count("shuffle_window"), count("shuffle_block"), lanes + ranks, ranks > 0};
}

// A stored run that records its rows but no split_seed drew them with its seed.
std::uint64_t read_split_seed(const Setting& data, std::uint64_t seed) {
  if (const auto given = data.find("split_seed")) return given->integer(0, std::numeric_limits<std::int64_t>::max());
  return data.find("split_rows") ? seed : 0;
}

EarlierData read_earlier_data(const Setting& data, const std::vector<std::string>& names) {
  EarlierData earlier;
  if (const auto shapes = data.find("sample_shapes")) {
    shapes->allow(names);
    for (const Setting& shape : shapes->entries("{input: [1, 28, 28]}")) {
      Shape& sample = earlier.sample_shapes[shape.value().key];
      for (const Setting& extent : shape.items()) sample.push_back(extent.integer(1));
    }
  }
  if (const auto rows = data.find("split_rows")) earlier.split_rows = rows->integer(1, kMaxElements);
  if (const auto imported = data.find("imported")) {
    for (const Setting& entry : imported->entries("run.yaml")) earlier.imports[entry.value().key] = entry.value().text;
  }
  return earlier;
}

}  // namespace

void allow_data_keys(const Setting& data) {
  data.allow({"train",         "validation",      "samples",
              "groups",        "input",           "target",
              "fields",        "batch_size",      "batch_size_per_rank",
              "augment",       "shuffle",         "shuffle_window",
              "shuffle_block", "shuffle_lanes",   "shuffle_ranks",
              "memory",        "threads",         "prefetch",
              "sample_shapes", "split_rows",      "split_seed",
              "imported",      "patches",         "sampling",
              "conventions",   "extra_validation"});
}

DataSpec read_data(const Setting& data, std::vector<io::FieldSpec> fields, const std::vector<std::string>& names,
                   std::uint64_t seed) {
  DataSpec spec;
  spec.fields = std::move(fields);
  const SplitReader splits(data, spec.fields, names);
  spec.train = splits.train();
  if (const auto validation = data.find("validation"))
    spec.validation = splits.validation(*validation, spec.train.rules);
  if (const auto sets = data.find("extra_validation")) {
    constexpr std::size_t kMostSets = 16;
    if (!spec.validation) sets->complain("needs data.validation, which is the main set");
    for (const Setting& set : sets->entries("{coast: coast.h5}")) {
      const DataFiles files = splits.validation(set, spec.train.rules);
      if (files.fraction > 0) set.complain("must name files or have a 'where'. Only data.validation can be a fraction");
      spec.extra_validation.emplace_back(set.value().key, files);
    }
    if (spec.extra_validation.size() > kMostSets) sets->complain(fmt::format("has more than {} sets", kMostSets));
  }
  const std::optional<io::PatchSpec>& patches = spec.train.rules.patches;
  for (const Setting& section : field_sections(data)) {
    const std::string& name = section.value().key;
    const bool places_patches = patches && patches->foreground && patches->foreground->field.name == name;
    if (!places_patches && std::ranges::count(spec.fields, name, &io::FieldSpec::section) == 0) {
      spec.unused_fields.push_back(name);
    }
  }
  spec.split_seed = read_split_seed(data, seed);
  const Setting batch_size = data.one_of("batch_size", "batch_size_per_rank");
  spec.batch_size = batch_size.integer(1);
  spec.batch_is_per_rank = !data.find("batch_size");
  spec.batch_is_override = batch_size.value().where.starts_with("--set");
  spec.shuffle = data.get("shuffle", "true").boolean();
  spec.prefetch = static_cast<std::size_t>(data.get("prefetch", "8").integer(1, 65536));
  spec.loading.memory = data.get("memory", "4GiB").bytes();
  spec.loading.threads = static_cast<int>(data.get("threads", "4").integer(1, 256));
  spec.loading.shuffle = read_shuffle(data);
  spec.loading.augmentation = read_augmentation(data, names);
  spec.earlier = read_earlier_data(data, names);
  return spec;
}

}  // namespace tutti
