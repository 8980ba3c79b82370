#include "trainer/run/data_setup.h"

#include <fmt/core.h>

#include <set>

#include "io/files/encoding.h"
#include "io/loader/statistics.h"
#include "trainer/run/run_data.h"

namespace tutti {
namespace {

// Replaces a key's value by a list, or by its only item.
template <class Items>
Setting put(const Setting& map, const std::string& key, const Items& items) {
  const Setting entry = map.get(key, "0");
  Value& value = entry.value();
  value = Value::empty(Value::Kind::list, value.where, key);
  for (const auto& item : items) {
    Value& scalar = items.size() == 1 ? value : value.children.emplace_back();
    scalar.kind = Value::Kind::scalar;
    scalar.text = fmt::format("{}", item);
  }
  return entry;
}

// run.yaml can hold only UTF-8.
std::vector<std::string> as_text(const std::vector<std::string>& labels) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const std::string& label : labels) {
    if (const auto [name, is_new] = seen.insert(io::as_utf8(label)); is_new) names.push_back(*name);
  }
  return names;
}

Setting data_section(RunSpec& config) { return Setting(config.document, "").at("data"); }

}  // namespace

void survey_data(DataSpec& data, Communicator& communicator) {
  const std::vector fields{data.input, data.target};
  if (data.train.sources.empty()) data.train.sources = io::survey(data.train.entries, fields, communicator);
  if (data.validation && data.validation->fraction == 0 && data.validation->sources.empty()) {
    data.validation->sources = io::survey(data.validation->entries, fields, communicator);
  }
}

bool measure_data(RunSpec& config, const io::Split& train, Communicator& communicator) {
  DataSpec& data = config.data;
  bool any = false;
  for (const std::size_t field : {RunData::kTarget, RunData::kInput}) {
    io::FieldSpec& spec = field == RunData::kInput ? data.input : data.target;
    const Setting section = data_section(config).at(field == RunData::kInput ? "input" : "target");
    if (spec.class_names.empty() && communicator.minimum(train.fields()[field].holds_names() ? 0 : 1) == 0) {
      const Setting classes = put(section, "classes", as_text(io::find_class_names(train, field, communicator)));
      for (const Setting& name : classes.one_or_more()) spec.class_names.push_back(name.text());
      any = true;
    }
    if (const auto names = train.fields()[field].source().dimensions(); spec.dimensions.empty() && names.size() > 1) {
      for (const Setting& name : put(section, "dimensions", names).items()) spec.dimensions.push_back(name.text());
      any = true;
    }
    if (const Measured measured = std::exchange(data.measured.at(field), {}); measured.any()) {
      const io::Moments moments = io::measure_moments(train, field, communicator);
      if (measured.mean) spec.mean = put(section, "mean", moments.mean).numbers(kAnyNumber);
      if (measured.fill) spec.fill = put(section, "fill", moments.mean).numbers(kAnyNumber);
      if (measured.deviation) spec.deviation = put(section, "std", moments.deviation).numbers(kPositive);
      any = true;
    }
  }
  return any;
}

void record_shuffle(RunSpec& config, const io::Split& train) {
  if (!config.data.shuffle) return;
  const io::ShuffleSettings& shuffle = train.settings().shuffle;
  const Setting data = data_section(config);
  if (shuffle.window == io::ShuffleSettings::kAll) {
    put(data, "shuffle_window", std::array{"all"});
    return;
  }
  put(data, "shuffle_window", std::array{shuffle.window});
  put(data, "shuffle_block", std::array{shuffle.block});
  put(data, "shuffle_lanes", std::array{shuffle.lanes});
}

}  // namespace tutti
