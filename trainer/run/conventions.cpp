#include "trainer/run/conventions.h"

#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "io/files/encoding.h"
#include "io/files/unicode.h"
#include "io/formats/reader/coordinates.h"
#include "io/formats/reader/open.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/run/time_step.h"
#include "trainer/run/unit_names.h"

namespace tutti {
namespace {

constexpr const char* kAnyConvention = "any";
constexpr const char* kConventionsKey = "data.conventions";

// So that one rank does not open thousands of files again. They come in pairs, for files of one time step.
std::vector<std::size_t> parts_to_look_at(const io::Variable& variable) {
  constexpr std::size_t kPairs = 64;
  const std::size_t count = variable.parts().size();
  std::vector<std::size_t> parts(std::min(count, 2 * kPairs));
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = parts.size() == count ? i : i / 2 * (count - 2) / (kPairs - 1) + i % 2;
  }
  return parts;
}

std::string units_in(io::ArrayFile& file, const io::Part& part, const io::Region& /*region*/) {
  const std::string units = io::as_utf8(io::text_attribute(file.attributes(part.array.name), "units"));
  return units.find_first_not_of(' ') == std::string::npos ? kAnyConvention : units;
}

// "lat falling, lon rising", as the model sees them: after `select` and `transpose`.
std::string directions_in(io::ArrayFile& file, const io::Part& part, const io::Region& region) {
  std::map<std::int64_t, std::string, std::greater<>> by_stride;
  bool has_any = false;
  for (std::size_t axis = 0; axis < part.array.shape.size(); ++axis) {
    const io::Region::Axis& taken = region.along[axis];
    if (part.counts_frames(axis) || taken.count < 2) continue;
    std::string& entry = by_stride[std::abs(taken.stride)] = kAnyConvention;
    const std::optional<std::string> name = file.scale_of(part.array, axis);
    if (!name) continue;
    const io::StoredArray scale = file.describe(*name);
    if (scale.record.scalar.is_text() || scale.is_ragged() || scale.shape.size() != 1) continue;
    const std::vector<double> values = io::read_numbers(scale);
    const auto all_are = [&](auto order) {
      return std::ranges::adjacent_find(values, std::not_fn(order)) == values.end();
    };
    const bool rises = all_are(std::less{});
    if (rises == all_are(std::greater{})) continue;
    entry = io::as_utf8(name->substr(name->rfind('/') + 1)) + (rises == (taken.stride > 0) ? " rising" : " falling");
    has_any = true;
  }
  std::vector<std::string> entries;
  entries.reserve(by_stride.size());
  for (const auto& axis : by_stride) entries.push_back(axis.second);
  return has_any ? join(entries) : kAnyConvention;
}

// Axes pair up from the last, whatever their names.
bool run_the_same_way(const std::string& first, const std::string& second) {
  const auto signs = [](const std::string& text) {
    std::vector<int> all;
    for (std::string rest = text; !rest.empty();) {
      all.push_back((rest.ends_with(" rising") ? 1 : 0) - (rest.ends_with(" falling") ? 1 : 0));
      const std::size_t comma = rest.rfind(',');
      rest.resize(comma == std::string::npos ? 0 : comma);
    }
    return all;
  };
  const std::vector<int> a = signs(first);
  const std::vector<int> b = signs(second);
  for (std::size_t axis = 0; axis < std::min(a.size(), b.size()); ++axis) {
    if (a[axis] * b[axis] < 0) return false;
  }
  return true;
}

// A kind of convention that each variable has. The record lists them by field.
struct VariableConvention {
  const char* key;
  std::string (*read)(io::ArrayFile&, const io::Part&, const io::Region&);
  bool (*agree)(const std::string&, const std::string&);
  const char* remedy;
};

constexpr std::array<VariableConvention, 2> kVariableConventions{
    {{"units", units_in, is_same_unit, "Convert the values"},
     {"directions", directions_in, run_the_same_way,
      "Turn the axis round, in the files or with a 'select' such as \"..., ::-1, :\" in each field that has it"}}};

// For each variable that a sample takes values from, which ones.
std::vector<io::Region> regions_of_sample(const io::Source& source, io::FieldSpec field) {
  std::ranges::fill(field.steps, 0);
  const io::SampleCut cut(source, field, io::frames_at(source, field, 0));
  io::Coordinates size{};
  std::ranges::copy(cut.shape(), size.begin());
  std::vector<io::Region> regions;
  cut.list_regions(source, field, source.frame_of(0), {}, size, regions);
  regions.erase(std::ranges::unique(regions, {}, &io::Region::variable).begin(), regions.end());
  return regions;
}

// Rejects a part that differs from `expected`, which has an entry for each variable. If it `learns`, the first part
// that states a convention replaces an `any`.
void compare_variables(const io::Source& source, const io::FieldSpec& field, const VariableConvention& kind,
                       std::vector<std::string>& expected, bool learns) {
  // By turns, so that a file is opened once for all its variables.
  std::multimap<std::size_t, std::pair<const io::Part*, const io::Region*>> turns;
  const std::vector<io::Region> regions = regions_of_sample(source, field);
  for (const io::Region& region : regions) {
    if (expected[region.variable] == kAnyConvention && !learns) continue;
    const io::Variable& variable = source.variables()[region.variable];
    for (const std::size_t index : parts_to_look_at(variable))
      turns.emplace(index, std::pair(&variable.parts()[index], &region));
  }
  std::vector<std::string> origins(expected.size(), "the training files had");
  std::unique_ptr<io::ArrayFile> file;
  for (const auto& turn : turns) {
    const io::Part& part = *turn.second.first;
    const io::Region& region = *turn.second.second;
    std::string& wanted = expected[region.variable];
    std::string& origin = origins[region.variable];
    std::string own;
    try {
      if (!file || file->path() != part.array.file) file = io::open_array_file(part.array.file);
      own = kind.read(*file, part, region);
    } catch (const InputError&) {  // no sample needs what cannot be read here
      continue;
    }
    if (wanted == kAnyConvention) std::tie(wanted, origin) = std::pair(own, part.array.label() + " has");
    if (own == kAnyConvention || kind.agree(own, wanted)) continue;
    reject("{} has the {} {}, but {} {}. {}. If the difference does not matter, set {}.{}.{} to any",
           part.array.label(), kind.key, io::excerpt(own), origin, io::excerpt(wanted), kind.remedy, kConventionsKey,
           kind.key, field.name);
  }
}

bool has_conventions(const io::Source& source, const io::FieldSpec& field) {
  return source.supplier() == nullptr && !field.is_mask();
}

// All of the fields' steps are multiples of this, so [-6, 0] of hourly files is [-1, 0] of 6-hourly ones. 0 if they
// take no other step than their own.
std::int64_t common_stride(const std::vector<io::FieldSpec>& fields) {
  std::int64_t stride = 0;
  for (const std::int64_t step : io::steps_of(fields)) stride = std::gcd(stride, step);
  return stride;
}

std::optional<TimeSteps> time_steps_of(const io::Sources& sources, const std::vector<io::FieldSpec>& fields) {
  if (common_stride(fields) == 0) return std::nullopt;
  for (std::size_t index = 0; index < std::min(sources.size(), fields.size()); ++index) {
    const io::Source& source = *sources[index];
    if (!has_conventions(source, fields[index])) continue;
    if (auto steps = find_time_steps(source, fields[index], parts_to_look_at(source.variables().front()))) return steps;
  }
  return std::nullopt;
}

// The --set flags that give the trained lead times, if the files' step divides the trained one.
std::string steps_to_set(const std::vector<io::FieldSpec>& fields, double ratio) {
  const std::int64_t factor = std::llround(ratio);
  if (factor < 1 || std::abs(ratio / static_cast<double>(factor) - 1) > 0.01) return "";
  std::string flags;
  for (const io::FieldSpec& field : fields) {
    Shape steps = field.steps;
    for (std::int64_t& step : steps) step = step / common_stride(fields) * factor;
    if (steps == field.steps) continue;
    std::string value = field.steps_add_axis ? fmt::format("[{}]", join(steps)) : std::to_string(steps[0]);
    const auto is_uneven = [&](std::int64_t a, std::int64_t b) { return b - a != factor; };
    if (steps.size() > 4 && std::ranges::adjacent_find(steps, is_uneven) == steps.end()) {
      value = fmt::format("{{from: {}, below: {}, every: {}}}", steps[0], steps.back() + 1, factor);
    }
    const std::string flag = fmt::format(" --set '{}.steps={}'", field.key, value);
    if (flags.find(flag) == std::string::npos) flags += flag;
  }
  return flags;
}

void put_texts(Value& map, const std::string& key, const std::vector<std::string>& texts) {
  map.kind = Value::Kind::map;
  Value& entry = map.children.emplace_back(Value::empty(Value::Kind::list, map.where, key));
  for (const std::string& text : texts) {
    Value& scalar = texts.size() == 1 ? entry : entry.children.emplace_back();
    scalar.kind = Value::Kind::scalar;
    scalar.text = text;
    scalar.is_text = true;
  }
}

// Leaves only what says `any`.
void forget_conventions(Value& map) {
  for (Value& child : map.children) {
    if (child.kind == Value::Kind::map) forget_conventions(child);
  }
  map.children.remove_if([](const Value& child) {
    return child.kind == Value::Kind::map ? child.children.empty() : child.text != kAnyConvention;
  });
}

}  // namespace

Conventions::Conventions(const RunSpec& spec) : fields_(spec.data.fields) {
  if (const Value* given = spec.document.find("data")->find("conventions")) record_ = *given;
  if (record_.text != kAnyConvention) Setting(record_, kConventionsKey).allow({"time_step", "units", "directions"});
}

std::string Conventions::text() const {
  return record_.children.empty() && record_.text != kAnyConvention ? "" : to_yaml(record_);
}

void Conventions::learn(const io::Sources& sources) {
  if (record_.text == kAnyConvention) return;
  forget_conventions(record_);
  record_.kind = Value::Kind::map;
  if (record_.find("time_step") == nullptr) learn_time_step(sources);
  for (const VariableConvention& kind : kVariableConventions) {
    const Value* given = record_.find(kind.key);
    if (given != nullptr && given->text == kAnyConvention) continue;
    Value by_field = given != nullptr ? *given : Value::empty(Value::Kind::map, record_.where, kind.key);
    for (std::size_t index = 0; index < fields_.size(); ++index) {
      const io::FieldSpec& field = fields_[index];
      if (!has_conventions(*sources[index], field) || by_field.find(field.name) != nullptr) continue;
      const std::vector<std::string> unknown(sources[index]->variables().size(), kAnyConvention);
      std::vector<std::string> found = unknown;
      compare_variables(*sources[index], field, kind, found, true);
      if (found != unknown) put_texts(by_field, field.name, found);
    }
    record_.erase(kind.key);
    if (!by_field.children.empty()) record_.children.push_back(std::move(by_field));
  }
}

// Series may differ in their step, and the model has then seen a range.
void Conventions::learn_time_step(const io::Sources& sources) {
  const std::optional<TimeSteps> steps = time_steps_of(sources, fields_);
  if (!steps) return;
  const auto text = [&](const TimeSteps::Found& found) {
    return found.step.times(static_cast<double>(common_stride(fields_))).text();
  };
  const bool is_even = steps->most.step.length <= 1.05 * steps->least.step.length;
  put_texts(record_, "time_step",
            is_even ? std::vector{text(steps->median)} : std::vector{text(steps->least), text(steps->most)});
}

void Conventions::check(const io::Sources& sources) const {
  check_time_step(sources);
  for (std::size_t index = 0; index < std::min(sources.size(), fields_.size()); ++index) {
    check(*sources[index], fields_[index]);
  }
}

void Conventions::check(const io::Source& source, const io::FieldSpec& field) const {
  for (const VariableConvention& kind : kVariableConventions) {
    Value* by_field = record_.find(kind.key);
    Value* entry = by_field != nullptr ? by_field->find(field.name) : nullptr;
    if (entry == nullptr || entry->kind == Value::Kind::null || !has_conventions(source, field)) continue;
    std::vector<std::string> expected =
        Setting(*entry, fmt::format("{}.{}.{}", kConventionsKey, kind.key, field.name)).texts();
    // Otherwise --set has joined other datasets, and nothing tells which is which.
    if (expected.size() == source.variables().size()) compare_variables(source, field, kind, expected, false);
  }
}

void Conventions::check_time_step(const io::Sources& sources) const {
  Value* entry = record_.find("time_step");
  if (entry == nullptr || entry->kind == Value::Kind::null || entry->text == kAnyConvention) return;
  const Setting setting(*entry, std::string(kConventionsKey) + ".time_step");
  const std::vector<std::string> texts = setting.texts();
  const std::optional<TimeStep> least = texts.empty() ? std::nullopt : TimeStep::parse(texts.front());
  const std::optional<TimeStep> most = texts.empty() ? std::nullopt : TimeStep::parse(texts.back());
  if (!least || !most) setting.complain("must be a time such as '6 hours', a number above 0, or any");
  const std::optional<TimeSteps> steps = time_steps_of(sources, fields_);
  if (!steps) return;
  const std::int64_t stride = common_stride(fields_);
  // Single steps may be as far off as those that windows take for no gap.
  for (const auto& [found, slack] : {std::pair(steps->median, 0.05), {steps->least, 0.3}, {steps->most, 0.3}}) {
    const TimeStep own = found.step.times(static_cast<double>(stride));
    const bool fits = own.length >= least->length * (1 - slack) && own.length <= most->length * (1 + slack);
    if (fits || own.has_unit != least->has_unit) continue;
    const std::string flags = texts.size() == 1 ? steps_to_set(fields_, least->length / found.step.length) : "";
    reject(
        "{} has a time step of {}{}, but the model is trained on steps of {}. Use files with that step{}. If the "
        "difference does not matter, set {} to any",
        found.part->array.label(), found.step.text(),
        stride > 1 ? fmt::format(", which the fields' steps make {}", own.text()) : "", join(texts, " to "),
        flags.empty() ? "" : ", or have predict and evaluate take the same lead times with" + flags, setting.path());
  }
}

}  // namespace tutti
