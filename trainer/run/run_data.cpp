#include "trainer/run/run_data.h"

#include <cmath>
#include <set>

#include "io/files/encoding.h"
#include "io/loader/statistics.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

// The rest is kept for validation even if there is none, so that adding it does not change the order.
std::size_t training_memory(std::size_t memory) { return memory - memory / 8; }

// The first axis is a safe guess only for what looks like an image with its channels first, or for a vector that
// stays one.
bool has_doubtful_channels(const Shape& shape, io::AxisOrigin origin) {
  if (origin == io::AxisOrigin::given || origin == io::AxisOrigin::model) return false;
  if (origin == io::AxisOrigin::behind_reshape && shape.size() == 1 && shape[0] > 1) return true;
  const auto long_axes = std::ranges::count_if(shape, [](std::int64_t extent) { return extent > 1; });
  return long_axes > 1 && (shape.size() == 2 || shape.front() > shape.back());
}

// Where the model does not tell, the way in which a sample was put together may.
void find_channels(const std::shared_ptr<const io::Source>& source, io::FieldSpec& spec) {
  const bool is_open =
      spec.channel_axis_origin == io::AxisOrigin::unknown || spec.channel_axis_origin == io::AxisOrigin::behind_reshape;
  const auto drops_axis = [](const io::Slice& slice) { return slice.kind == io::Slice::Kind::index; };
  if (!is_open || !source->is_cut()) return;
  if (spec.pad_to > 0) spec.channel_axis_origin = io::AxisOrigin::given;
  if (spec.pad_to > 0 || !spec.transpose.empty() || !spec.shape.empty()) return;
  const bool keeps_axes = std::ranges::none_of(spec.select, drops_axis);
  const std::int64_t first = spec.steps_add_axis && (spec.select.empty() || !drops_axis(spec.select[0])) ? 1 : 0;
  const io::SampleCut cut(*source, spec, io::frames_at(*source, spec, 0));
  const std::int64_t axes = std::ssize(cut.shape()) - first;
  const std::int64_t grid = source->patch().empty() ? (axes == 2 ? 2 : 0) : std::ssize(source->patch());
  spec.channel_axis_origin = io::AxisOrigin::given;
  if (keeps_axes && !spec.members.empty()) {
    spec.channel_axis = -1;
  } else if ((keeps_axes && !spec.joined.empty()) || axes > grid) {
    spec.channel_axis = first;
  } else {
    spec.has_one_channel = std::max({spec.mean.size(), spec.deviation.size(), spec.fill.size()}) == 1;
  }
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

}  // namespace

void ask_for_channel_axis(const RunSpec& spec, const io::Field& field) {
  reject(
      "{0}: 'auto' measures each channel of {1}, but the model does not show which axis of its shape {2} holds them. "
      "Set {1}.channel_axis, to -1 for [steps, features]; or for a single channel, put a 1 in front of {1}.shape",
      spec.path, field.spec().key, to_string(field.sample_shape()));
}

DataSources survey_data(const DataSpec& data, Communicator& communicator, DataSources given) {
  const io::SampleRules& rules = data.train.rules;
  const auto is_supplied = [](const io::Sources& sources) {
    return !sources.empty() && sources[0]->supplier() != nullptr;
  };
  if ((is_supplied(given.train) && (rules.patches || rules.weights || rules.by)) ||
      (is_supplied(given.validation) && rules.patches)) {
    throw JobError(
        "data.patches, data.sampling and data.validation.by need files; a program's source does such things itself",
        true);
  }
  if (given.train.empty()) given.train = io::survey(data.train.entries, data.fields, data.train.rules, communicator);
  if (data.validation && data.has_validation_files() && given.validation.empty()) {
    given.validation = io::survey(data.validation->entries, data.fields, data.validation->rules, communicator);
  }
  while (data.validation && given.extra_validation.size() < data.extra_validation.size()) {
    const DataFiles& files = data.extra_validation[given.extra_validation.size()].second;
    given.extra_validation.push_back(io::survey(files.entries, data.fields, files.rules, communicator));
  }
  return given;
}

DataSources survey_data(const DataSpec& data) {
  const bool has_files = data.validation && data.has_validation_files();
  return {io::survey(data.train.entries, data.fields, data.train.rules),
          has_files ? io::survey(data.validation->entries, data.fields, data.validation->rules) : io::Sources{}};
}

io::Subset side_of_training_files(const DataSpec& data, const io::Source& source, bool is_held_out) {
  if (!data.validation || data.validation->fraction == 0) return {.rows = source.rows()};
  return io::side_of_fraction(source, data.validation->fraction, data.split_seed, is_held_out);
}

RunData::RunData(const RunSpec& spec, DataSources sources, RankPlace place, std::optional<std::int64_t> batch_size)
    : spec_(spec),
      sources_(std::move(sources)),
      place_(place),
      batch_size_(batch_size.value_or(spec.data.batch_size * (spec.data.batch_is_per_rank ? place.ranks : 1))),
      fields_(spec.data.fields) {
  for (std::size_t field = 0; field < fields_.size(); ++field) find_channels(sources_.train[field], fields_[field]);
  open_splits();
}

void RunData::open_splits() {
  const DataSpec& data = spec_.data;
  io::BatchOrder order{.batch_size = batch_size_,
                       .shuffle = data.shuffle,
                       .seed = spec_.seed,
                       .rank = place_.rank,
                       .ranks = place_.ranks};
  io::LoadSettings settings = data.loading;
  settings.memory = training_memory(settings.memory);
  splits_.clear();
  splits_
      .emplace_back(sources_.train, fields_, side_of_training_files(data, *sources_.train[0], false), order, settings)
      .limit_batch_to_samples();
  for (const io::Field& field : train().fields()) {
    if (field.spec().measured.any() && field.channels() > 1 &&
        has_doubtful_channels(field.sample_shape(), field.spec().channel_axis_origin)) {
      ask_for_channel_axis(spec_, field);
    }
  }
  if (!data.validation) return;
  const io::Sources& sources = data.has_validation_files() ? sources_.validation : sources_.train;
  const io::Subset subset = data.has_validation_files() ? io::Subset{.rows = sources[0]->rows()}
                                                        : side_of_training_files(data, *sources[0], true);
  // Its local batches fill the training program's tensors.
  order.batch_size = train().order().largest_local_batch() * place_.ranks;
  order.shuffle = settings.is_training = false;
  splits_.emplace_back(sources, fields_, subset, order, settings);
  for (const io::Sources& extra : sources_.extra_validation) {
    splits_.emplace_back(extra, fields_, io::Subset{.rows = extra[0]->rows()}, order, settings);
  }
}

bool RunData::measure(Communicator& communicator) {
  bool any = false;
  // Targets first: they are small, so a bad one shows at once.
  for (std::size_t index = fields_.size(); index-- > 0;) {
    io::FieldSpec& spec = fields_[index];
    const io::Field& field = train().fields()[index];
    if (spec.class_names.empty() && communicator.any(field.holds_names())) {
      spec.class_names = as_text(io::find_class_names(train(), index, communicator));
      any = true;
    }
    if (const auto names = field.source().dimensions();
        spec.dimensions.empty() && names.size() > 1 && !spec.is_mask()) {
      spec.dimensions = names;
      any = true;
    }
    if (const io::Measured measured = std::exchange(spec.measured, {}); measured.any()) {
      const io::Moments moments = io::measure_moments(train(), index, communicator);
      if (measured.mean) spec.mean = moments.mean;
      if (measured.fill) spec.fill = moments.mean;
      if (measured.deviation) spec.deviation = moments.deviation;
      any = true;
    }
  }
  any = communicator.any(any);
  if (any) together(communicator, [&] { open_splits(); });
  return any;
}

void RunData::prepare(Communicator& communicator, std::size_t spare_memory) {
  const std::size_t stated = spec_.data.loading.memory;
  auto left = static_cast<std::size_t>(communicator.minimum(static_cast<std::int64_t>(std::min(stated, spare_memory))));
  for (std::size_t index = 0; index < splits_.size(); ++index) {
    left -= splits_[index].prepare(communicator, index == 0 ? training_memory(left) : left / (splits_.size() - index));
  }
}

}  // namespace tutti
