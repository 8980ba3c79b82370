#include "trainer/run/run_data.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/elementwise.h"

namespace tutti {
namespace {

// The rest is kept for validation even if there is none, so that adding it does not change the order.
std::size_t training_memory(std::size_t memory) { return memory - memory / 8; }

bool is_byte(double value) { return value >= 0 && value <= 255 && value == std::floor(value); }

// The first axis is a safe guess only for what looks like an image with its channels first, or for a vector that
// stays one.
bool has_doubtful_channels(const Shape& shape, AxisOrigin origin) {
  if (origin == AxisOrigin::given || origin == AxisOrigin::model) return false;
  if (origin == AxisOrigin::behind_reshape && shape.size() == 1 && shape[0] > 1) return true;
  const auto long_axes = std::ranges::count_if(shape, [](std::int64_t extent) { return extent > 1; });
  return long_axes > 1 && (shape.size() == 2 || shape.front() > shape.back());
}

[[noreturn]] void ask_for_channel_axis(const RunSpec& spec, const io::Field& field) {
  reject(
      "{0}: 'auto' measures each channel of {1}, but the model does not show which axis of its shape {2} holds them. "
      "Set "
      "{1}.channel_axis, to -1 for [steps, features]; or for a single channel, put a 1 in front of {1}.shape",
      spec.path, field.spec().key, to_string(field.sample_shape()));
}

}  // namespace

bool same_values(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b || ((a.size() == 1 || b.size() == 1) && element_count(a) == element_count(b));
}

std::int64_t held_out_rows(const DataSpec& data, const io::Source& source) {
  if (!data.validation || data.validation->fraction == 0) return 0;
  if (source.rows() < 2) reject("{} has one sample, which leaves none for data.validation.fraction", source.label());
  const std::int64_t rows = std::llround(data.validation->fraction * static_cast<double>(source.rows()));
  return std::clamp<std::int64_t>(rows, 1, source.rows() - 1);
}

RunData::RunData(const RunSpec& spec, RankPlace place) : spec_(spec) {
  const DataSpec& data = spec.data;
  const std::vector fields{data.input, data.target};
  const auto sources_of = [&](const DataFiles& files) {
    return files.sources.empty() ? io::survey(files.entries, fields) : files.sources;
  };
  io::Sources sources = sources_of(data.train);
  io::Subset subset{sources[kInput]->rows(), held_out_rows(data, *sources[kInput]), false, data.split_seed};
  io::BatchOrder order{.batch_size = data.batch_size * (data.batch_is_per_rank ? place.ranks : 1),
                       .shuffle = data.shuffle,
                       .seed = spec.seed,
                       .rank = place.rank,
                       .ranks = place.ranks};
  io::LoadSettings settings = data.loading;
  settings.memory = training_memory(settings.memory);
  splits_.emplace_back(sources, fields, subset, order, settings);
  splits_[0].limit_batch_to_samples();
  for (const std::size_t index : {kInput, kTarget}) {
    const io::Field& field = train().fields()[index];
    if (data.measured.at(index).any() && has_doubtful_channels(field.sample_shape(), data.channel_axes.at(index))) {
      ask_for_channel_axis(spec, field);
    }
  }
  if (data.validation) {
    subset.is_held_out = true;
    if (subset.held_out == 0) {
      sources = sources_of(*data.validation);
      subset = {.rows = sources[kInput]->rows()};
    }
    // Its shares fill the training program's tensors.
    order.batch_size = train().order().largest_local_batch() * place.ranks;
    order.shuffle = settings.is_training = false;
    splits_.emplace_back(sources, fields, subset, order, settings);
  }
  const bool bytes = is_byte(settings.augmentation.fill) && std::ranges::all_of(splits_, [](const io::Split& split) {
                       return split.fields()[kInput].holds_plain_bytes();
                     });
  for (io::Split& split : splits_) {
    io::Field& input = split.fields()[kInput];
    if (split.sample_shape(kInput) != train().sample_shape(kInput)) {
      reject("samples of {} have shape {}, but those of {} have shape {}. Training and validation need the same",
             input.label(), to_string(split.sample_shape(kInput)), train().fields()[kInput].label(),
             to_string(train().sample_shape(kInput)));
    }
    input.set_use({bytes ? DType::u8 : master_dtype(spec.precision)});
  }
}

ModelInput RunData::model_input() const {
  const io::Field& field = train().fields()[kInput];
  const bool is_one_id = field.use().dtype == DType::i32 && field.is_scalar() && field.spec().shape.empty();
  const Shape sample = is_one_id ? Shape{} : train().sample_shape(kInput);
  const io::BatchOrder& order = train().order();
  return {{concatenate({order.largest_local_batch()}, sample), field.use().dtype},
          make_op<ops::Normalize>(field.mean(), field.gain()),
          spec_.precision,
          order.batch_size % order.ranks != 0};
}

TensorId ModelInput::convert(Graph& graph, TensorId delivered) const {
  if (type.dtype == DType::i32) return delivered;
  if (type.dtype == DType::u8) delivered = graph.apply(normalize, {delivered}, {type.shape, master_dtype(precision)});
  return ops::cast(graph, delivered, precision);
}

bool RunData::normalises_input() const {
  const io::Field& input = train().fields()[kInput];
  return spec_.data.measured[kInput].any() || input.mean() != std::vector{0.0} || input.gain() != std::vector{1.0};
}

void RunData::read_input_as_ids(const std::string& layer, std::int64_t rows) {
  for (io::Split& split : splits_) {
    io::Field& input = split.fields()[kInput];
    if (normalises_input()) {
      reject(
          "{}: data.input holds the ids of layer {} (embedding), which cannot be normalised; remove 'mean' and 'std'",
          spec_.path, layer);
    }
    if (spec_.data.loading.augmentation.changes_pixels()) {
      reject("{}: data.input holds the ids of layer {} (embedding), which are no image; remove data.augment",
             spec_.path, layer);
    }
    input.set_use({.dtype = DType::i32, .classes = rows, .ids_of_layer = layer});
  }
}

void RunData::fit_targets(const TensorType& output) {
  const ops::LossSettings& loss = spec_.loss;
  const TensorType wanted = ops::target_type(output, loss.kind);
  const Shape wanted_sample = axes_from(wanted.shape, 1);
  const std::int64_t classes = wanted.dtype == DType::i32 ? ops::class_count(output.shape) : 0;
  const std::string last_layer =
      fmt::format("{}: layer {} ({})", spec_.model.back().where, spec_.model.back().name, spec_.model.back().kind);
  for (io::Split& split : splits_) {
    io::Field& target = split.fields()[kTarget];
    if (!same_values(split.sample_shape(kTarget), wanted_sample)) {
      reject(
          "{} gives samples of shape {}, so {} needs {} of shape {}, but those of {} have shape {}. Check the "
          "last layers (is a flatten missing?), the loss and data.target",
          last_layer, to_string(axes_from(output.shape, 1)), spec_.loss_name, classes > 0 ? "class labels" : "targets",
          to_string(wanted_sample.empty() ? Shape{1} : wanted_sample), target.label(),
          to_string(split.sample_shape(kTarget)));
    }
    check_target_fits(split, wanted_sample, classes);
    target.set_use({wanted.dtype, classes, loss.kind == ops::LossKind::binary_cross_entropy, loss.ignored_class});
  }
  // Such as [H, W] for an output of [1, H, W], whose rows are no channels.
  const io::Field& trained = train().fields()[kTarget];
  if (spec_.data.measured[kTarget].any() && spec_.data.channel_axes[kTarget] == AxisOrigin::model &&
      trained.sample_shape().size() > 1 && trained.sample_shape().size() != wanted_sample.size() &&
      trained.channels() > 1) {
    ask_for_channel_axis(spec_, trained);
  }
  if (classes == 1) {
    reject("{} gives one class, whose cross_entropy is always 0. Give it more, or use binary_cross_entropy",
           last_layer);
  }
  if (!loss.class_weights.empty() && std::ssize(loss.class_weights) != classes) {
    reject("{} gives {} classes, but loss.class_weights has {} values. Give one for each class", last_layer, classes,
           loss.class_weights.size());
  }
}

void RunData::check_target_fits(const io::Split& split, const Shape& wanted_sample, std::int64_t classes) const {
  const io::Field& target = split.fields()[kTarget];
  const auto is_long = [](std::int64_t extent) { return extent > 1; };
  if (spec_.data.loading.augmentation.moves_pixels() && split.settings().is_training && !split.has_pixels(kTarget) &&
      std::ranges::count_if(wanted_sample, is_long) > 1) {
    reject(
        "data.augment crops or flips samples of shape {}, and cannot move the targets of {} along, whose shape is {}. "
        "Give data.target.shape the input's height and width, or remove the crop and flips",
        to_string(split.fields()[kInput].sample_shape()), target.label(), to_string(target.sample_shape()));
  }
  const std::vector<std::string>& names = target.spec().class_names;
  const std::int64_t room = classes > 0 ? classes : 2;
  if (std::ssize(names) > room + (spec_.loss.ignored_class == room ? 1 : 0)) {
    reject(
        "{} has {} classes, from '{}' to '{}', but the model has {}. Correct the size of the last layer, or the loss",
        target.label(), names.size(), names.front(), names.back(), room);
  }
}

void RunData::prepare(Communicator& communicator, std::size_t spare_memory) {
  const std::size_t stated = spec_.data.loading.memory;
  auto left = static_cast<std::size_t>(communicator.minimum(static_cast<std::int64_t>(std::min(stated, spare_memory))));
  for (io::Split& split : splits_) {
    left -= split.prepare(communicator, split.settings().is_training ? training_memory(left) : left);
  }
}

}  // namespace tutti
