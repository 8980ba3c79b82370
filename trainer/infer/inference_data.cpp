#include "trainer/infer/inference_data.h"

#include <cmath>

#include "io/files/file_list.h"
#include "io/files/lookup.h"
#include "io/files/unicode.h"
#include "runtime/base/error.h"
#include "runtime/base/resources.h"
#include "runtime/comm/solo_communicator.h"
#include "trainer/infer/own_data.h"
#include "trainer/run/conventions.h"
#include "trainer/run/data_feed.h"
#include "trainer/run/imported_files.h"
#include "trainer/run/resolve.h"

namespace tutti {
namespace {

// The run's own validation has the samples that it had in training. Other files have one wherever these fields do.
io::SampleRules rules_of(const DataSpec& data, const DataRequest& request, const std::vector<io::FieldSpec>& fields) {
  io::SampleRules rules = data.rules_for_other_files();
  if (request.data.empty() && data.validation) {
    rules = (data.has_validation_files() ? *data.validation : data.train).rules.for_scores();
  }
  if (!request.data.empty() || io::has_trajectories(fields) != io::has_trajectories(data.fields)) {
    rules.steps = io::steps_of(fields);
  }
  return rules;
}

// Those of --data, by the field that they are named for; under "", the rest.
std::map<std::string, std::vector<std::string>> sorted_files(const DataRequest& request,
                                                             const std::vector<std::string>& names) {
  std::map<std::string, std::vector<std::string>> files;
  for (const std::string& entry : request.data) {
    const std::string name = entry.substr(0, entry.find('='));
    const bool is_named = name != entry && std::ranges::count(names, name) > 0 && !io::is_there(entry);
    files[is_named ? name : ""].push_back(entry.substr(is_named ? name.size() + 1 : 0));
  }
  return files;
}

io::FileEntries files_by_field(const DataRequest& request, const std::vector<io::FieldSpec>& fields,
                               const std::vector<std::string>& names) {
  std::map<std::string, std::vector<std::string>> named = sorted_files(request, names);
  const std::vector<std::string> unnamed = named[""];
  io::FileEntries entries;
  for (const io::FieldSpec& field : fields) {
    const bool lies_with_inputs = field.is_input() || request.targets.empty();
    entries.push_back(named.contains(field.section) ? named[field.section]
                                                    : (lies_with_inputs ? unnamed : request.targets));
    if (entries.back().empty()) reject("--data names no files for the field '{0}'. Add {0}=FILES", field.section);
  }
  return entries;
}

}  // namespace

InferenceData::InferenceData(const InferenceModel& model, const DataRequest& request, Communicator& communicator)
    : model_(model), communicator_(communicator), request_(request), settings_(model.spec().data.loading) {
  const DataSpec& data = model.spec().data;
  settings_.is_training = false;
  settings_.tile_overlap = request.tile_overlap;
  settings_.augmentation.tiles = model.tiles();
  specs_ = data.fields;
  if (!request.has_targets) specs_.resize(model.inputs().size());
  for (io::FieldSpec& field : specs_) {
    if (!field.is_target()) continue;
    field.mean = {0};
    field.deviation = {1};
  }
  for (std::size_t index = 0; request.keeps_missing && index < model.inputs().size(); ++index) {
    if (!model.inputs()[index].ids) std::ranges::fill(specs_[index].fill, NAN);
  }
  for (const ExtraField& extra : request.extras) specs_.push_back(extra.spec);
  if (request.data.empty()) entries_ = find_validation_files(model.run(), communicator);
  together(communicator, [&] {
    if (!request.data.empty()) entries_ = files_by_field(request, specs_, model.spec().model.field_names);
  });
  sources_ = io::survey(entries_, specs_, rules_of(data, request, specs_), communicator);
  check_imports(data, sources_, communicator);
  files_ = io::FileWatch(sources_);

  const std::int64_t rows = sources_[0]->rows();
  const bool is_same = communicator.minimum(rows) == communicator.maximum(rows);
  together(communicator, [&] {
    if (!is_same)
      reject("the ranks see different numbers of samples in {}. Give all the same files", sources_[0]->label());
    subset_ = request.data.empty() ? side_of_training_files(data, *sources_[0], true) : io::Subset{.rows = rows};
    if (const std::int64_t before = data.earlier.split_rows; subset_.is_held_out && before > 0 && before != rows) {
      reject(
          "{} has {} samples, but the run drew its validation fraction from {}, so it would now take rows that were "
          "trained on. Name files with --data",
          sources_[0]->label(), rows, before);
    }
    available_samples_ = subset_.samples();
    if (const std::int64_t most = request.most_samples.value_or(rows); !subset_.is_held_out && most < rows) {
      subset_ = {rows, most, true, data.split_seed};
    }
    choose_uses();
  });
  on_first_rank(communicator, [&] { check_conventions(); });
}

// Targets that are not read still lend the predictions their coordinates and units.
void InferenceData::check_conventions() const {
  const Conventions conventions(model_.spec());
  if (conventions.text().empty()) return;
  const std::size_t own = specs_.size() - request_.extras.size();
  conventions.check({sources_.begin(), sources_.begin() + static_cast<std::ptrdiff_t>(own)});
  for (const io::FieldSpec& field : std::span(model_.spec().data.fields).subspan(own)) {
    if (field.role == io::FieldRole::weight) continue;
    std::shared_ptr<const io::Source> source;
    try {
      source = survey_first_file(field);
      std::ignore = io::SampleCut(*source, field, io::frames_at(*source, field, 0));
    } catch (const InputError&) {  // the files need not have it
      continue;
    }
    conventions.check(*source, field);
  }
}

std::vector<std::string> InferenceData::files_named_for(const std::string& field) const {
  return sorted_files(request_, model_.spec().model.field_names)[field];
}

std::shared_ptr<const io::Source> InferenceData::survey_first_file(const io::FieldSpec& field) const {
  std::vector<std::string> entries = files_named_for(field.section);
  if (entries.empty()) entries = files_named_for("");
  if (entries.empty()) entries = entries_.front();
  return io::survey({{io::glob_of(io::expand_files(entries).front())}}, {field}, {}).front();
}

void InferenceData::require_unchanged() const {
  together(communicator_, [&] { files_.check(); });
}

std::int64_t InferenceData::largest_local_batch() const {
  const int ranks = communicator_.place().ranks;
  if (is_spread()) return ceil_div<std::int64_t>(draws(), ranks);
  std::int64_t largest = 0;
  for (int rank = 0; rank < ranks; ++rank) largest = std::max(largest, draws_of(rank).size());
  return largest;
}

Range InferenceData::draws_of(int rank) const {
  const Range own = samples_of(rank);
  return {plan_->draws().first_draw(own.begin), plan_->draws().first_draw(own.end)};
}

void InferenceData::choose_uses() {
  plan_ = std::make_unique<io::Split>(sources_, specs_, subset_, io::BatchOrder{}, settings_);
  const io::Split& split = *plan_;
  tiling_ = split.tiling();
  uses_.assign(specs_.size(), {DType::f64});
  for (std::size_t index = 0; index < model_.inputs().size(); ++index) uses_[index] = input_use(split, index);
  if (!has_targets()) return;
  for (const Head& head : model_.heads()) {
    const LossSpec& loss = head.loss;
    const Shape targets = fit_targets(split, loss, model_.model().outputs()[loss.output]);
    if (loss.weights) fit_weights(split, *loss.weights, loss, targets);
    uses_[loss.target] = ops::takes_labels(loss.settings.kind)
                             ? io::FieldUse{DType::i32, head.class_axis().length, false, loss.settings.ignored_class}
                             : io::FieldUse{DType::f64, 0, loss.settings.has_accuracy()};
  }
}

io::FieldUse InferenceData::input_use(const io::Split& split, std::size_t index) const {
  const io::Field& field = split.fields()[index];
  const InferenceModel::Input& input = model_.inputs()[index];
  const Shape wanted = input.sample.empty() ? Shape{1} : input.sample;
  const Shape found = split.sample_shape(index);
  if (found != wanted) {
    const std::string& key = field.spec().key;
    reject("samples of {} have shape {}, but the model takes {}. {}", field.label(), to_string(found),
           to_string(wanted),
           element_count(found) == element_count(wanted)
               ? fmt::format("Rearrange them with --set {0}.transpose or {0}.shape", key)
               : fmt::format("Check the files and {}. A model that suits other sizes takes --set data.sample_shapes.{}",
                             key, input.name));
  }
  if (const std::optional<IdRange>& ids = input.ids) return ids->use();
  const bool crops_channels = field.mean().size() != input.normalisation.mean.size();
  return {request_.takes_bytes && field.holds_plain_bytes() && !crops_channels ? DType::u8 : model_.dtype()};
}

std::int64_t InferenceData::first_position() const {
  return is_spread() ? 0 : draws_of(communicator_.place().rank).begin;
}

std::vector<bool> InferenceData::delivers_bytes() const {
  std::vector<bool> bytes;
  bytes.reserve(uses_.size());
  for (const io::FieldUse& use : uses_) bytes.push_back(use.dtype == DType::u8);
  return bytes;
}

std::unique_ptr<io::Split> InferenceData::open(std::int64_t room) const {
  const RankPlace place = communicator_.place();
  const auto budget = static_cast<std::size_t>(
      communicator_.minimum(static_cast<std::int64_t>(std::min(settings_.memory, available_memory() / 2))));
  std::unique_ptr<io::Split> split;
  const auto make = [&](const io::Subset& subset, const io::BatchOrder& order) {
    split = std::make_unique<io::Split>(sources_, specs_, subset, order, settings_);
    for (std::size_t field = 0; field < uses_.size(); ++field) split->fields()[field].set_use(uses_[field]);
  };
  if (is_spread()) {
    make(subset_, {.batch_size = room * place.ranks, .rank = place.rank, .ranks = place.ranks});
    split->prepare(communicator_, budget);
    return split;
  }
  together(communicator_, [&] {
    const Range rows = own_samples();
    if (rows.size() == 0) return;
    make(subset_.within(rows), {.batch_size = room});
    SoloCommunicator alone;
    working_alone([&] { split->prepare(alone, budget / place.local_ranks); });
  });
  return split;
}

}  // namespace tutti
