#include "trainer/step/run_data.h"

#include "runtime/base/error.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/elementwise.h"

namespace tutti {
namespace {

// Only axes of length 1, or one side being flat, may differ. Anything else would pair up the wrong values.
bool same_values(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b || ((a.size() == 1 || b.size() == 1) && element_count(a) == element_count(b));
}

}  // namespace

RunData::RunData(const RunConfig& config, RankPlace place) : config_(config) {
  const DataConfig& data = config.data;
  const std::vector fields{data.input, data.target};
  io::BatchOrder order{.batch_size = data.batch_size * (data.batch_is_per_rank ? place.ranks : 1),
                       .shuffle = data.shuffle,
                       .seed = config.seed,
                       .rank = place.rank,
                       .ranks = place.ranks};
  splits_.emplace_back(data.train, fields, order);
  splits_[0].limit_batch_to_samples();
  if (data.validation) {
    // Its shares fill the training program's tensors.
    order.batch_size = train().order().largest_share() * place.ranks;
    order.shuffle = false;
    splits_.emplace_back(*data.validation, fields, order);
  }
  const bool bytes =
      std::ranges::all_of(splits_, [](const io::Split& split) { return split.fields()[kInput].holds_plain_bytes(); });
  for (io::Split& split : splits_) {
    const io::Field& trained = train().fields()[kInput];
    io::Field& input = split.fields()[kInput];
    if (input.sample_shape() != trained.sample_shape()) {
      reject("samples of {} have shape {}, but those of {} have shape {}. Training and validation need the same",
             input.label(), to_string(input.sample_shape()), trained.label(), to_string(trained.sample_shape()));
    }
    input.set_use({bytes ? DType::u8 : master_dtype(config.precision)});
  }
}

ModelInput RunData::model_input() const {
  const io::Field& field = train().fields()[kInput];
  const bool is_one_id = field.use().dtype == DType::i32 && field.is_scalar();
  return {
      {concatenate({train().order().largest_share()}, is_one_id ? Shape{} : field.sample_shape()), field.use().dtype},
      make_op<ops::Normalize>(field.mean(), field.gain()),
      config_.precision};
}

TensorId ModelInput::convert(Graph& graph, TensorId delivered) const {
  if (type.dtype == DType::i32) return delivered;
  if (type.dtype == DType::u8) delivered = graph.apply(normalize, {delivered}, {type.shape, master_dtype(precision)});
  return ops::cast(graph, delivered, precision);
}

void RunData::read_input_as_ids(const std::string& layer, std::int64_t rows) {
  for (io::Split& split : splits_) {
    io::Field& input = split.fields()[kInput];
    if (input.mean() != std::vector{0.0} || input.gain() != std::vector{1.0}) {
      reject(
          "{}: data.input holds the ids of layer {} (embedding), which cannot be normalised; remove 'mean' and 'std'",
          config_.path, layer);
    }
    input.set_use({.dtype = DType::i32, .classes = rows, .ids_of_layer = layer});
  }
}

void RunData::fit_targets(const TensorType& output) {
  const ops::LossSettings& loss = config_.loss;
  const TensorType wanted = ops::target_type(output, loss.kind);
  const Shape wanted_sample = axes_from(wanted.shape, 1);
  const std::int64_t classes = wanted.dtype == DType::i32 ? ops::class_count(output.shape) : 0;
  const std::string last_layer = fmt::format("{}: layer {} ({})", config_.model.back().where, config_.model.back().name,
                                             config_.model.back().kind);
  for (io::Split& split : splits_) {
    io::Field& target = split.fields()[kTarget];
    if (!same_values(target.sample_shape(), wanted_sample)) {
      reject(
          "{} gives samples of shape {}, so {} needs {} of shape {}, but those of {} have shape {}. Check the "
          "last layers (is a flatten missing?), the loss and data.target",
          last_layer, to_string(axes_from(output.shape, 1)), config_.loss_name,
          classes > 0 ? "class labels" : "targets", to_string(wanted_sample.empty() ? Shape{1} : wanted_sample),
          target.label(), to_string(target.sample_shape()));
    }
    target.set_use({wanted.dtype, classes, loss.kind == ops::LossKind::binary_cross_entropy, loss.ignored_class});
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

void RunData::prepare(Communicator& communicator, std::size_t budget) {
  // Targets first: they are small, and cached ones are checked before training.
  for (const std::size_t field : {kTarget, kInput}) {
    for (io::Split& split : splits_) budget -= split.fields()[field].prepare(communicator, budget);
  }
}

}  // namespace tutti
