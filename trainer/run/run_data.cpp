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
  if (given.train.empty()) given.train = io::survey(data.train.entries, data.fields, communicator);
  if (data.validation && data.has_validation_files() && given.validation.empty()) {
    given.validation = io::survey(data.validation->entries, data.fields, communicator);
  }
  return given;
}

DataSources survey_data(const DataSpec& data) {
  const bool has_files = data.validation && data.has_validation_files();
  return {io::survey(data.train.entries, data.fields),
          has_files ? io::survey(data.validation->entries, data.fields) : io::Sources{}};
}

std::int64_t held_out_rows(const DataSpec& data, const io::Source& source) {
  if (!data.validation || data.validation->fraction == 0) return 0;
  if (source.rows() < 2) reject("{} has one sample, which leaves none for data.validation.fraction", source.label());
  const std::int64_t rows = std::llround(data.validation->fraction * static_cast<double>(source.rows()));
  return std::clamp<std::int64_t>(rows, 1, source.rows() - 1);
}

RunData::RunData(const RunSpec& spec, DataSources sources, RankPlace place, std::optional<std::int64_t> batch_size)
    : spec_(spec),
      sources_(std::move(sources)),
      place_(place),
      batch_size_(batch_size.value_or(spec.data.batch_size * (spec.data.batch_is_per_rank ? place.ranks : 1))),
      fields_(spec.data.fields) {
  open_splits();
}

void RunData::open_splits() {
  const DataSpec& data = spec_.data;
  io::Subset subset{sources_.train[0]->rows(), held_out_rows(data, *sources_.train[0]), false, data.split_seed};
  io::BatchOrder order{.batch_size = batch_size_,
                       .shuffle = data.shuffle,
                       .seed = spec_.seed,
                       .rank = place_.rank,
                       .ranks = place_.ranks};
  io::LoadSettings settings = data.loading;
  settings.memory = training_memory(settings.memory);
  splits_.clear();
  splits_.emplace_back(sources_.train, fields_, subset, order, settings).limit_batch_to_samples();
  for (const io::Field& field : train().fields()) {
    if (field.spec().measured.any() && has_doubtful_channels(field.sample_shape(), field.spec().channel_axis_origin)) {
      ask_for_channel_axis(spec_, field);
    }
  }
  if (!data.validation) return;
  const io::Sources& sources = data.has_validation_files() ? sources_.validation : sources_.train;
  subset.is_held_out = true;
  if (data.has_validation_files()) subset = {.rows = sources[0]->rows()};
  // Its local batches fill the training program's tensors.
  order.batch_size = train().order().largest_local_batch() * place_.ranks;
  order.shuffle = settings.is_training = false;
  splits_.emplace_back(sources, fields_, subset, order, settings);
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
    if (const auto names = field.source().dimensions(); spec.dimensions.empty() && names.size() > 1) {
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
  for (io::Split& split : splits_) {
    left -= split.prepare(communicator, split.settings().is_training ? training_memory(left) : left);
  }
}

}  // namespace tutti
