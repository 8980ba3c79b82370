#include "trainer/run/imported_files.h"

#include <map>

#include "io/files/file_list.h"
#include "io/files/unicode.h"
#include "io/formats/yaml/setting.h"
#include "io/import/legend.h"
#include "io/samples/source.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

constexpr const char* kRecordKey = "imported";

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
void check_class_names(const RunSpec& config, const Legends& legends) {
  const io::FieldSpec& target = config.data.target;
  const auto labels = legends.find(dataset_of(target.dataset));
  if (labels == legends.end() || labels->first != "labels" || target.first_class != 0) return;
  std::map<std::string_view, std::size_t> numbers;
  for (const std::string& name : target.class_names) numbers.emplace(name, numbers.size());
  const std::vector<std::string>& names = labels->second.names;
  for (std::size_t number = 0; number < names.size(); ++number) {
    const auto listed = numbers.find(names[number]);
    if (listed == numbers.end() || listed->second == number || names[number] == std::to_string(number)) continue;
    reject(
        "the class {} is number {} in '{}', but {} in the run's data.target.classes. Import the file with --like the "
        "training file, or list the classes in its order",
        io::excerpt(names[number]), number, labels->second.file, listed->second);
  }
}

// For a run that recorded nothing. Its training files may be gone.
void add_training_files(Legends& legends, const DataSpec& data) {
  for (std::size_t field = 0; field < data.train.entries.size(); ++field) {
    const std::string dataset = dataset_of((field == 0 ? data.input : data.target).dataset);
    try {
      const std::vector<std::string> files = io::expand_files(data.train.entries[field]);
      if (files.empty() || !io::may_have_legend(dataset)) continue;
      if (auto legend = io::read_legend(files[0], dataset)) legends.emplace(dataset, std::move(*legend));
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

}  // namespace

void check_and_record_imports(RunSpec& config, Communicator& communicator) {
  Legends trained;
  on_first_rank(communicator, [&] {
    add(trained, config.data.train.sources);
    Legends all = trained;
    if (config.data.validation) add(all, config.data.validation->sources);
    check_class_names(config, all);
  });
  Value& data = *config.document.find("data");
  data.erase(kRecordKey);
  Value record = Value::empty(Value::Kind::map, data.where, kRecordKey);
  for (const io::FieldSpec* spec : {&config.data.input, &config.data.target}) {
    const std::string dataset = dataset_of(spec->dataset);
    Value entry = Value::empty(Value::Kind::scalar, data.where, dataset);
    entry.text = communicator.broadcast(trained.contains(dataset) ? trained.at(dataset).summary() : "", 0);
    if (!entry.text.empty() && record.find(dataset) == nullptr) record.children.push_back(std::move(entry));
  }
  if (!record.children.empty()) data.children.push_back(std::move(record));
}

void check_imports(const RunSpec& config, const io::Sources& sources, Communicator& communicator) {
  on_first_rank(communicator, [&] {
    Legends legends;
    add(legends, sources);
    if (legends.empty()) return;
    Value document = config.document;
    const std::optional<Setting> record = Setting(document, "").at("data").find(kRecordKey);
    Legends trained;
    if (!record) add_training_files(trained, config.data);
    const std::vector<std::string>& classes = config.data.target.class_names;
    for (const auto& [dataset, legend] : legends) {
      add(trained, legend);
      const std::optional<Setting> summary = record ? record->find(dataset) : std::nullopt;
      if (!summary || legend.has_summary(summary->text())) continue;
      if (dataset == "labels" && !classes.empty() && legend.agrees_with(classes)) continue;
      reject_as_apart(legend, fmt::format("it has {}, and the run had {}", legend.summary(), summary->text()),
                      "the training file");
    }
    check_class_names(config, legends);
  });
}

}  // namespace tutti
