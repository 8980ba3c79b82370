#include "trainer/run/output/resolved_document.h"

#include "trainer/spec/field_specs.h"

namespace tutti {
namespace {

// Replaces a key's value by a list, or unless `as_list` by its only item.
template <class Items>
Setting put(const Setting& map, const std::string& key, const Items& items, bool as_list = false) {
  const Setting entry = map.get(key, "0");
  Value& value = entry.value();
  value = Value::empty(Value::Kind::list, value.where, key);
  for (const auto& item : items) {
    Value& scalar = items.size() == 1 && !as_list ? value : value.children.emplace_back();
    scalar.kind = Value::Kind::scalar;
    scalar.text = fmt::format("{}", item);
  }
  return entry;
}

// Reading a value back gives it its standard spelling.
void put_measured(const Setting& section, const io::FieldSpec& given, const io::FieldSpec& found,
                  const io::Field& field) {
  const std::vector<std::string> classes = found.class_names.empty() ? imported_classes(field) : found.class_names;
  if (given.class_names.empty() && !classes.empty()) std::ignore = put(section, "classes", classes).texts();
  if (given.dimensions != found.dimensions) std::ignore = put(section, "dimensions", found.dimensions).texts();
  if (given.channel_axis != found.channel_axis) put(section, "channel_axis", std::array{found.channel_axis});
  if (given.measured.mean) std::ignore = put(section, "mean", found.mean).numbers(kAnyNumber);
  if (given.measured.fill) std::ignore = put(section, "fill", found.fill).numbers(kAnyNumber);
  if (given.measured.deviation) std::ignore = put(section, "std", found.deviation).numbers(kPositive);
}

void put_shuffle(const Setting& data, const io::ShuffleSettings& shuffle) {
  if (shuffle.window == io::ShuffleSettings::kAll) {
    put(data, "shuffle_window", std::array{"all"});
    return;
  }
  put(data, "shuffle_window", std::array{shuffle.window});
  put(data, "shuffle_block", std::array{shuffle.block});
  put(data, shuffle.lanes_key(), std::array{shuffle.lanes});
}

}  // namespace

Value resolved_document(const ResolvedRun& run, const RunData& data, const ImportSummaries& imports,
                        const std::string& conventions) {
  const DataSpec& spec = run.spec->data;
  const io::Split& train = data.train();
  Value document = run.spec->document;
  const Setting section = Setting(document, "").at("data");
  for (const char* key : {"conventions", "imported", "sample_shapes", "split_rows"}) section.value().erase(key);

  for (const auto& [dataset, summary] : imports) put(section.get("imported", "{}"), dataset, std::array{summary});
  if (!conventions.empty()) std::ignore = section.get("conventions", conventions);
  if (spec.shuffle) put_shuffle(section, train.settings().shuffle);
  const Setting shapes = section.get("sample_shapes", "{}");
  for (std::size_t index = 0; index < spec.fields.size(); ++index) {
    const io::FieldSpec& given = spec.fields[index];
    const io::Field& field = train.fields()[index];
    const Setting own = section.find("fields").value_or(section).at(given.section);
    if (!given.is_mask()) put_measured(own, given, data.fields()[index], field);
    const Shape shape = given.enters_model() && field.is_one_number() ? Shape{} : train.sample_shape(index);
    if (!shapes.find(given.name)) put(shapes, given.name, shape, true);
  }
  // A validation fraction draws other rows from data of another size.
  if (spec.has_validation_fraction()) {
    put(section, "split_rows", std::array{train.subset().rows});
    put(section, "split_seed", std::array{spec.split_seed});
  }
  if (run.spec->sync.max_share) record_period(*document.find("sync"), std::to_string(run.sync_every));
  return document;
}

}  // namespace tutti
