#include "trainer/spec/data_spec.h"

#include <tuple>

#include "runtime/base/error.h"
#include "trainer/spec/augment_spec.h"

namespace tutti {
namespace {

constexpr Bounds kFraction{0, 1, false, false, "a number between 0 and 1"};

bool is_map(const Setting& setting) { return setting.value().kind == Value::Kind::map; }

DataFiles read_files(const Setting& setting, const std::vector<io::FieldSpec>& fields,
                     const std::vector<std::string>& names) {
  DataFiles files;
  if (is_map(setting)) setting.allow(names);
  for (const io::FieldSpec& field : fields) {
    files.entries.push_back((is_map(setting) ? setting.at(field.name) : setting).texts());
  }
  return files;
}

DataFiles read_validation(const Setting& setting, const std::vector<io::FieldSpec>& fields,
                          std::vector<std::string> names) {
  const std::optional<Setting> fraction = setting.find("fraction");
  if (fraction && (std::ranges::count(names, "fraction") == 0 || setting.value().children.size() == 1)) {
    setting.allow({"fraction"});
    return {{}, fraction->number(kFraction)};
  }
  const std::string& text = setting.value().text;
  if (!is_map(setting) && text.starts_with("0.") && text.find_first_not_of("0123456789", 2) == std::string::npos) {
    setting.complain(fmt::format("names files. To split off a part of the training set, write {{fraction: {}}}", text));
  }
  names.emplace_back("fraction");
  return read_files(setting, fields, names);
}

io::ShuffleSettings read_shuffle(const Setting& data) {
  const auto count = [&](const std::string& key) -> std::int64_t {
    const auto setting = data.find(key);
    if (!setting || setting->is("auto")) return 0;
    if (key == "shuffle_window" && setting->is("all")) return io::ShuffleSettings::kAll;
    return setting->integer(1, key == "shuffle_lanes" ? 1 << 20 : kMaxElements);
  };
  return {count("shuffle_window"), count("shuffle_block"), count("shuffle_lanes")};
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
  data.allow({"train",         "validation",    "samples",
              "groups",        "input",         "target",
              "fields",        "batch_size",    "batch_size_per_rank",
              "augment",       "shuffle",       "shuffle_window",
              "shuffle_block", "shuffle_lanes", "memory",
              "threads",       "prefetch",      "sample_shapes",
              "split_rows",    "split_seed",    "imported"});
}

DataSpec read_data(const Setting& data, std::vector<io::FieldSpec> fields, const std::vector<std::string>& names,
                   std::uint64_t seed) {
  DataSpec spec;
  spec.fields = std::move(fields);
  spec.train = read_files(data.at("train"), spec.fields, names);
  if (const auto validation = data.find("validation"))
    spec.validation = read_validation(*validation, spec.fields, names);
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
