#include "trainer/infer/inference_data.h"

#include "runtime/base/error.h"
#include "runtime/base/resources.h"
#include "runtime/comm/solo_communicator.h"
#include "trainer/infer/own_data.h"
#include "trainer/run/imported_files.h"
#include "trainer/run/run_data.h"

namespace tutti {
namespace {

std::shared_ptr<const io::Source> rows_of(const io::Source& source, Range rows) {
  std::vector<io::Part> parts;
  for (std::size_t index = source.part_of(rows.begin); index <= source.part_of(rows.end - 1); ++index) {
    const Range held = source.rows_of(index);
    Range& own = parts.emplace_back(source.parts()[index]).rows;
    own.begin += std::max<std::int64_t>(0, rows.begin - held.begin);
    own.end -= std::max<std::int64_t>(0, held.end - rows.end);
  }
  return std::make_shared<const io::Source>(std::move(parts));
}

}  // namespace

InferenceData::InferenceData(const InferenceModel& model, const DataRequest& request, Communicator& communicator)
    : model_(model), communicator_(communicator), settings_(model.spec().data.loading) {
  const DataSpec& data = model.spec().data;
  settings_.is_training = false;
  const io::FileEntries entries =
      request.entries.empty() ? find_validation_files(model.run(), communicator) : request.entries;
  specs_ = {data.input, data.target};
  specs_[kTarget].mean = {0};
  specs_[kTarget].deviation = {1};
  specs_.resize(entries.size());
  sources_ = io::survey(entries, specs_, communicator);
  check_imports(model.spec(), sources_, communicator);
  files_ = io::FileWatch(sources_, communicator.place());

  const std::int64_t rows = sources_[kInput]->rows();
  const bool is_same = communicator.minimum(rows) == -communicator.minimum(-rows);
  together(communicator, [&] {
    if (!is_same)
      reject("the ranks see different numbers of samples in {}. Give all the same files", sources_[0]->label());
    std::int64_t chosen = request.entries.empty() ? held_out_rows(data, *sources_[kInput]) : 0;
    if (const std::int64_t before = model.run().split_rows; chosen > 0 && before > 0 && before != rows) {
      reject(
          "{} has {} samples, but the run drew its validation fraction from {}, so it would now take rows that were "
          "trained on. Name files with --data",
          sources_[kInput]->label(), rows, before);
    }
    available_samples_ = chosen > 0 ? chosen : rows;
    if (chosen == 0 && request.most_samples.value_or(rows) < rows) chosen = request.most_samples.value_or(0);
    subset_ = {rows, chosen, chosen > 0, data.split_seed};
    choose_uses();
  });
}

void InferenceData::require_unchanged() const {
  together(communicator_, [&] { files_.check(); });
}

std::int64_t InferenceData::largest_local_batch() const {
  return ceil_div<std::int64_t>(samples(), communicator_.place().ranks);
}

void InferenceData::choose_uses() {
  const io::Split split(sources_, specs_, subset_, {}, settings_);
  uses_ = {input_use(split)};
  if (specs_.size() > kTarget) uses_.push_back(target_use(split));
}

io::FieldUse InferenceData::input_use(const io::Split& split) const {
  const io::Field& input = split.fields()[kInput];
  const Shape wanted = model_.input_shape().empty() ? Shape{1} : model_.input_shape();
  const Shape found = split.sample_shape(kInput);
  if (found != wanted) {
    reject("samples of {} have shape {}, but the model takes {}. {}", input.label(), to_string(found),
           to_string(wanted),
           element_count(found) == element_count(wanted)
               ? "Rearrange them with --set data.input.transpose or data.input.shape"
               : "Check the files and data.input. A model that suits other sizes takes --set data.sample_shapes.input");
  }
  if (const std::optional<IdRange>& ids = model_.ids()) {
    return {.dtype = DType::i32, .classes = ids->rows, .ids_of_layer = ids->layer};
  }
  const bool crops_channels = input.mean().size() != model_.input_normalisation().mean.size();
  return {input.holds_plain_bytes() && !crops_channels ? DType::u8 : model_.dtype()};
}

io::FieldUse InferenceData::target_use(const io::Split& split) const {
  const ops::LossSettings& loss = model_.spec().loss;
  const Shape output = concatenate({1}, model_.output_shape());
  const Shape wanted = axes_from(ops::target_type({output}, loss.kind).shape, 1);
  if (!same_values(split.sample_shape(kTarget), wanted)) {
    reject("the targets of {} have shape {}, but the model's output of shape {} needs {} under {}. Check data.target",
           split.fields()[kTarget].label(), to_string(split.sample_shape(kTarget)), to_string(model_.output_shape()),
           to_string(wanted.empty() ? Shape{1} : wanted), model_.spec().loss_name);
  }
  if (loss.kind != ops::LossKind::cross_entropy) return {DType::f64, 0, loss.has_accuracy()};
  return {DType::i32, ops::class_count(output), false, loss.ignored_class};
}

std::unique_ptr<io::Split> InferenceData::open(std::int64_t room) const {
  const RankPlace place = communicator_.place();
  const auto budget = static_cast<std::size_t>(
      communicator_.minimum(static_cast<std::int64_t>(std::min(settings_.memory, available_memory() / 2))));
  std::unique_ptr<io::Split> split;
  const auto make = [&](const io::Sources& sources, const io::Subset& subset, const io::BatchOrder& order) {
    split = std::make_unique<io::Split>(sources, specs_, subset, order, settings_);
    for (std::size_t field = 0; field < uses_.size(); ++field) split->fields()[field].set_use(uses_[field]);
  };
  if (subset_.is_held_out) {
    make(sources_, subset_, {.batch_size = room * place.ranks, .rank = place.rank, .ranks = place.ranks});
    split->prepare(communicator_, budget);
    return split;
  }
  together(communicator_, [&] {
    const Range rows = share_of(samples(), place.rank, place.ranks);
    if (rows.size() == 0) return;
    io::Sources own;
    for (const auto& source : sources_) own.push_back(rows_of(*source, rows));
    make(own, {.rows = rows.size()}, {.batch_size = room});
    try {
      SoloCommunicator alone;
      split->prepare(alone, budget / place.local_ranks);
    } catch (const JobError& error) {  // which the other ranks do not know of yet
      if (error.bad_input()) throw InputError(error.what());
      throw;
    }
  });
  return split;
}

}  // namespace tutti
