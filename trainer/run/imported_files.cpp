#include "trainer/run/imported_files.h"

#include <map>
#include <set>

#include "io/files/file_list.h"
#include "io/files/unicode.h"
#include "io/formats/yaml/setting.h"
#include "io/import/legend.h"
#include "io/loader/statistics.h"
#include "io/samples/source.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

// By dataset, the fullest of some that agree.
using Legends = std::map<std::string, io::Legend>;

[[noreturn]] void reject_as_apart(const io::Legend& legend, const std::string& difference, const std::string& like) {
  reject("'{}' was not imported like the training data, and differs in its {}: {}. Import it again with --like {}",
         legend.file, legend.kind, difference, like);
}

void add(Legends& legends, io::Legend legend) {
  io::Legend& first = legends.try_emplace(legend.dataset, legend).first->second;
  if (!legend.agrees_with(first.names)) {
    const auto [own, other] = std::ranges::mismatch(legend.names, first.names);
    const auto shown = [](auto name, auto end) { return name == end ? "nothing" : io::excerpt(*name); };
    reject_as_apart(legend,
                    fmt::format("it has {} where '{}' has {}", shown(own, legend.names.end()), first.file,
                                shown(other, first.names.end())),
                    first.file);
  }
  if (legend.names.size() > first.names.size()) first = std::move(legend);
}

std::string dataset_of(std::string name) { return name.erase(0, name.find_first_not_of('/')); }

void add(Legends& legends, const io::Sources& sources) {
  // So that another program's thousands of files are not all opened again.
  constexpr int kMostOtherFiles = 64;
  for (const auto& source : sources) {
    int others = 0;
    for (const io::Part& part : source->parts()) {
      const std::string dataset = dataset_of(part.array.name);
      if (source->supplier() != nullptr || others == kMostOtherFiles || !io::may_have_legend(dataset)) break;
      std::optional<io::Legend> legend = io::read_legend(part.array.file, dataset);
      others += legend ? 0 : 1;
      if (legend) add(legends, std::move(*legend));
    }
  }
}

// The run may give classes new names, but not each other's.
void check_class_names(const io::FieldSpec& target, const Legends& legends) {
  const auto labels = legends.find(dataset_of(target.dataset));
  if (labels == legends.end() || labels->first != "labels" || target.first_class != 0) return;
  std::map<std::string_view, std::size_t> numbers;
  for (const std::string& name : target.class_names) numbers.emplace(name, numbers.size());
  const std::vector<std::string>& names = labels->second.names;
  for (std::size_t number = 0; number < names.size(); ++number) {
    const auto listed = numbers.find(names[number]);
    if (listed == numbers.end() || listed->second == number || names[number] == std::to_string(number)) continue;
    reject(
        "the class {} is number {} in '{}', but {} in the run's {}.classes. Import the file with --like the "
        "training file, or list the classes in its order",
        io::excerpt(names[number]), number, labels->second.file, listed->second, target.key);
  }
}

// For a run that recorded nothing. Its training files may be gone.
void add_training_files(Legends& legends, const DataSpec& data) {
  for (std::size_t field = 0; field < data.train.entries.size(); ++field) {
    const std::string dataset = dataset_of(data.fields[field].dataset);
    try {
      const std::vector<std::string> files = io::expand_files(data.train.entries[field]);
      if (files.empty() || !io::may_have_legend(dataset)) continue;
      if (auto legend = io::read_legend(files[0], dataset)) legends.emplace(dataset, std::move(*legend));
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

}  // namespace

ImportSummaries check_imports(const RunData& data, Communicator& communicator) {
  Legends trained;
  on_first_rank(communicator, [&] {
    add(trained, data.sources().train);
    Legends all = trained;
    add(all, data.sources().validation);
    for (const io::Sources& extra : data.sources().extra_validation) add(all, extra);
    for (const io::FieldSpec& field : data.fields()) check_class_names(field, all);
  });
  ImportSummaries summaries;
  for (const io::FieldSpec& field : data.fields()) {
    const std::string dataset = dataset_of(field.dataset);
    const std::string summary =
        communicator.broadcast(trained.contains(dataset) ? trained.at(dataset).summary() : "", 0);
    if (!summary.empty()) summaries[dataset] = summary;
  }
  return summaries;
}

void check_imports(const DataSpec& data, const io::Sources& sources, Communicator& communicator) {
  on_first_rank(communicator, [&] {
    Legends legends;
    add(legends, sources);
    if (legends.empty()) return;
    const ImportSummaries& recorded = data.earlier.imports;
    Legends trained;
    if (recorded.empty()) add_training_files(trained, data);
    for (const auto& entry : legends) {
      const io::Legend& legend = entry.second;
      add(trained, legend);
      const auto summary = recorded.find(entry.first);
      if (summary == recorded.end() || legend.has_summary(summary->second)) continue;
      const auto lists_them = [&](const io::FieldSpec& field) {
        return !field.class_names.empty() && legend.agrees_with(field.class_names);
      };
      if (entry.first == "labels" && std::ranges::any_of(data.fields, lists_them)) continue;
      reject_as_apart(legend, fmt::format("it has {}, and the run had {}", legend.summary(), summary->second),
                      "the training file");
    }
    for (const io::FieldSpec& field : data.fields) check_class_names(field, legends);
  });
}

std::vector<std::string> imported_classes(const io::Field& field) {
  const io::FieldSpec& spec = field.spec();
  if (!spec.holds_classes || spec.dataset != "labels" || spec.first_class != 0) return {};
  const std::optional<io::Legend> legend = io::read_legend(field.source().parts().front().array.file, spec.dataset);
  if (!legend) return {};
  const std::vector<std::string>& names = legend->names;
  const std::set<std::string_view> distinct(names.begin(), names.end());
  const auto room = static_cast<std::size_t>(std::max<std::int64_t>(field.use().classes, 2));
  // A run file with repeated or empty names could not be read again.
  const bool is_readable = distinct.size() == names.size() && !distinct.contains("");
  return is_readable && names.size() <= std::min(room, io::kMostClassNames) ? names : std::vector<std::string>{};
}

}  // namespace tutti
