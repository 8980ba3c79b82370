#include "trainer/run/held_out.h"

#include <map>

#include "io/formats/yaml/yaml.h"
#include "io/samples/source.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

using PartsByDataset = std::multimap<std::uint64_t, const io::Part*>;

const io::Part* find_overlap(const PartsByDataset& known, const io::Part& part) {
  if (part.array.identity == 0) return nullptr;
  const auto [first, end] = known.equal_range(part.array.identity);
  const auto found = std::find_if(first, end, [&](const auto& entry) {
    const io::Part& other = *entry.second;
    return other.axis != part.axis || (other.rows.begin < part.rows.end && part.rows.begin < other.rows.end);
  });
  return found == end ? nullptr : found->second;
}

std::optional<std::string> find_leak(const DataSources& sources) {
  const bool is_fraction = sources.validation.empty();
  for (std::size_t field = 0; field < sources.train.size(); ++field) {
    PartsByDataset trained;
    for (const io::Part& part : sources.train[field]->parts()) {
      if (const io::Part* twin = is_fraction ? find_overlap(trained, part) : nullptr) {
        return fmt::format(
            "data.train holds the same samples twice, as {} and as {}, so data.validation.fraction would score samples "
            "that were trained on. List each file once",
            twin->array.label(), part.array.label());
      }
      trained.emplace(part.array.identity, &part);
    }
    if (is_fraction) continue;
    for (const io::Part& part : sources.validation[field]->parts()) {
      if (const io::Part* twin = find_overlap(trained, part)) {
        return fmt::format(
            "data.validation holds {}, which data.train holds too{}, so its scores would be those of samples that were "
            "trained on. Leave it out of data.train, or hold samples out with 'validation: {{fraction: 0.1}}'",
            part.array.label(), twin->array.file == part.array.file ? "" : fmt::format(" as '{}'", twin->array.file));
      }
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
  const std::optional<std::string> leak = find_leak(sources);
  if (!leak) return;
  if (resumed_run_file.empty() ||
      validation_of(parse_yaml_value(resumed_run_file, spec.path)) != validation_of(spec.document)) {
    reject("{}: {}", spec.path, *leak);
  }
  notes.push_back(*leak);
}

}  // namespace tutti
