#include "trainer/run/resolve.h"

#include <cmath>

#include "runtime/base/error.h"
#include "trainer/run/metrics/comparisons.h"

namespace tutti {
namespace {

bool is_long(std::int64_t extent) { return extent > 1; }

// Only axes of length 1, or one side being flat, may differ. Anything else would pair up the wrong values.
bool same_values(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b || ((a.size() == 1 || b.size() == 1) && element_count(a) == element_count(b));
}

std::int64_t total_iterations(const RunSpec& spec, const io::BatchOrder& order) {
  const std::int64_t samples_each = spec.length_is_epochs ? order.samples : order.batch_size;
  if (static_cast<double>(spec.length) * static_cast<double>(samples_each) > 0x1p62) {
    reject("{}: train asks for more than 2^62 samples; shorten the run", spec.path);
  }
  return spec.length * (spec.length_is_epochs ? order.batches_per_epoch() : 1);
}

// The rate must last for half of the run or, where its length is only a limit, until it could first stop early.
void check_schedule(const RunSpec& spec, std::int64_t iterations, std::int64_t batches_per_epoch) {
  const RunSteps run{std::llround(spec.optimizer_steps(iterations)), spec.optimizer_steps(batches_per_epoch)};
  double step = static_cast<double>(run.all) / 2;
  const double between_validations =
      spec.stop.validate_every.steps(static_cast<double>(batches_per_epoch)) * spec.optimizer_steps(1);
  if (spec.stop.patience) step = std::min(step, static_cast<double>(*spec.stop.patience) * between_validations);
  spec.schedule.check_lasts_until(static_cast<std::int64_t>(step), run, spec.path);
}

std::vector<Model::Input> model_inputs(const RunData& data) {
  std::vector<Model::Input> inputs;
  for (const io::Field& field : data.train().fields()) {
    if (!field.spec().enters_model()) break;
    const Shape shape = data.train().sample_shape(inputs.size());
    for (const io::Split& other : data.splits()) {
      if (other.sample_shape(inputs.size()) == shape) continue;
      reject("samples of {} have shape {}, but those of {} have shape {}. Training and validation need the same",
             other.fields()[inputs.size()].label(), to_string(other.sample_shape(inputs.size())), field.label(),
             to_string(shape));
    }
    inputs.push_back({field.spec().name, field.is_one_number() ? Shape{} : shape, std::nullopt});
  }
  return inputs;
}

void check_model(const RunSpec& spec, const Model& model) {
  const ParameterStore& state = model.parameters();
  if (spec.precision == DType::f16 && state.table_bytes() > 0) {
    reject("{}: `precision: fp16` does not check sparse tables for overflow; use bf16 or fp32, or remove `sparse`",
           spec.path);
  }
  if (const math::OptimizerFacts& optimizer = math::facts_of(spec.optimizer.rule.kind);
      state.table_bytes() > 0 && !optimizer.steps_sparse_tables) {
    reject("{}: {} cannot step a sparse embedding; use sgd, adam or adamw, or remove 'sparse'", spec.path,
           optimizer.name);
  }
  if (spec.ema && state.table_bytes() > 0) {
    reject("{}: ema would have to touch every row of a sparse embedding in each step. Remove 'ema' or 'sparse'",
           spec.path);
  }
  std::vector<std::string> names;
  for (const LayerSummary& layer : model.layers()) names.push_back(layer.name);
  for (const StateTensor& tensor : state.tensors()) {
    if (model.is_captured()) names.push_back(tensor.name);
  }
  for (const NamePatterns* patterns : {&spec.model.freezing.layers, &spec.model.freezing.exceptions}) {
    for (const NamePattern& pattern : *patterns) pattern.require_match(names, "the model's layers");
  }
  if (state.parameter_count() == 0) {
    reject("{}: the model has no parameters to train; add a layer such as linear", model.layers().front().where);
  }
  if (state.frozen_count() == state.parameter_count()) {
    reject("{}: freeze covers every parameter, which leaves nothing to train; leave a layer out of it", spec.path);
  }
  for (const Model::Output& output : model.outputs()) {
    const std::int64_t steps = output.masked_steps.value_or(0);
    if (output.has_padding() || std::ranges::count(output.sample, steps) == 0) continue;
    reject(
        "{}: padding is masked, but the loss cannot find the {} steps in samples of shape {}; end the model with "
        "[steps, features], for example by transpose or reshape",
        output.label, steps, to_string(output.sample));
  }
}

Delivery deliver_input(const RunSpec& spec, RunData& data, std::size_t index, const Model::Input& input) {
  const io::Field& field = data.train().fields()[index];
  const bool is_normalised =
      field.spec().measured.any() || field.mean() != std::vector{0.0} || field.gain() != std::vector{1.0};
  if (input.ids && is_normalised) {
    reject("{}: {} holds {}, which cannot be normalised; remove 'mean' and 'std'", spec.path, field.spec().key,
           input.ids->meaning());
  }
  if (input.ids && !spec.model.file && data.train().has_pixels(index)) {
    reject("{}: {} holds the ids of layer {} (embedding), which are no image; remove data.augment", spec.path,
           field.spec().key, input.ids->layer);
  }
  if (input.is_masked && is_normalised) {
    reject(
        "{}: mask_padding would not find its value once {}'s mean and std have changed it; remove them, and store the "
        "sequences normalised",
        spec.path, field.spec().key);
  }
  check_moves_along(data.train(), index, input.sample.size() > (field.spec().is_sequence ? 2 : 1));

  const double fill = spec.data.loading.augmentation.fill;
  const auto holds_bytes = [&](const io::Split& split) { return split.fields()[index].holds_plain_bytes(); };
  const bool as_bytes = fill >= 0 && fill <= 255 && fill == std::floor(fill) &&
                        !data.train().augmenter().changes_values(index) &&
                        std::ranges::all_of(data.splits(), holds_bytes);
  io::FieldUse use{as_bytes ? DType::u8 : master_dtype(spec.precision)};
  if (input.ids) use = input.ids->use();
  for (io::Split& split : data.splits()) split.fields()[index].set_use(use);
  if (use.dtype == DType::u8) return {input.sample, use.dtype, field.mean(), field.gain()};
  return {input.sample, use.dtype, {}, {}};
}

void check_classes(const io::Field& target, const LossSpec& loss, const Model::Output& output, std::int64_t classes) {
  const std::vector<std::string>& names = target.spec().class_names;
  const std::int64_t room = classes > 0 ? classes : 2;
  if (std::ssize(names) > room + (loss.settings.ignored_class == room ? 1 : 0)) {
    reject(
        "{} has {} classes, from '{}' to '{}', but the model has {}. Correct the size of the last layer, or the loss",
        target.label(), names.size(), names.front(), names.back(), room);
  }
  if (classes == 1) {
    reject("{} gives one class, whose cross_entropy is always 0. Give it more, or use binary_cross_entropy",
           output.label);
  }
  if (const auto given = std::ssize(loss.settings.class_weights); given > 0 && given != classes) {
    reject("{} gives {} classes, but {}.class_weights has {} values. Give one for each class", output.label, classes,
           loss.key, given);
  }
  if (classes == 0 && (loss.settings.dice_skips_background || loss.settings.ignored_class || target.spec().one_hot)) {
    reject(
        "{} gives one channel, so dice is of a yes or no, and takes neither include_background, ignore_class nor "
        "one_hot. Give it a channel for each class, or remove that key",
        output.label);
  }
}

void deliver_targets(const LossSpec& loss, RunData& data, ResolvedRun& run) {
  const Model::Output& output = run.model->outputs()[loss.output];
  const ops::LossSettings settings = run.settings_of(loss);
  const bool has_labels = ops::takes_labels(settings.kind);
  const std::int64_t classes = has_labels ? output.classes() : 0;
  const DType values = master_dtype(run.spec->precision);
  if (ops::is_dice(settings.kind) && output.sample.size() < 2) {
    reject("{} gives samples of shape {}, but dice compares images or sequences. Use cross_entropy", output.label,
           to_string(output.sample));
  }
  Delivery& targets = run.fields[loss.target];
  for (io::Split& split : data.splits()) {
    targets = {fit_targets(split, loss, output), has_labels ? DType::i32 : values, {}, {}};
    const bool is_image = std::ranges::count_if(targets.sample, is_long) > 1;
    check_moves_along(split, loss.target, is_image);
    split.fields()[loss.target].set_use(
        {targets.dtype, classes, settings.has_accuracy() && !has_labels, settings.ignored_class});
    if (!loss.weights) continue;
    Delivery& weights =
        run.fields[*loss.weights] = {fit_weights(split, *loss.weights, loss, targets.sample), values, {}, {}};
    check_moves_along(split, *loss.weights, is_image && !weights.sample.empty());
    split.fields()[*loss.weights].set_use({values});
  }
  const io::Field& target = data.train().fields()[loss.target];
  // Such as [H, W] for an output of [1, H, W], whose rows are no channels.
  if (target.spec().measured.any() && target.spec().channel_axis_origin == io::AxisOrigin::model &&
      target.sample_shape().size() > 1 && target.sample_shape().size() != targets.sample.size() &&
      target.channels() > 1) {
    ask_for_channel_axis(*run.spec, target);
  }
  check_classes(target, loss, output, classes);
}

}  // namespace

void check_moves_along(const io::Split& split, std::size_t index, bool is_image) {
  const io::Field& field = split.fields()[index];
  if (!is_image || !split.augmenter().leaves_behind(index)) return;
  reject(
      "data.augment moves the images' pixels, and cannot move the {} of {} along, whose shape is {}. Give {}.shape the "
      "input's height and width, or name the field in data.augment.except if it is no image",
      field.spec().is_target() ? "targets" : "values", field.label(), to_string(field.sample_shape()),
      field.spec().key);
}

Shape fit_targets(const io::Split& split, const LossSpec& loss, const Model::Output& output) {
  const ops::LossKind kind = loss.settings_for(output.sample).kind;
  Shape wanted = axes_from(ops::target_type({concatenate({1}, output.sample)}, kind).shape, 1);
  if (const io::Field& target = split.fields()[loss.target]; !same_values(split.sample_shape(loss.target), wanted)) {
    reject(
        "{} gives samples of shape {}, so {} needs {} of shape {}, but those of {} have shape {}. Check the last "
        "layers (is a flatten missing?), the loss ({}) and {}",
        output.label, to_string(output.sample), loss.type, ops::takes_labels(kind) ? "class labels" : "targets",
        to_string(wanted.empty() ? Shape{1} : wanted), target.label(), to_string(split.sample_shape(loss.target)),
        loss.where, target.spec().key);
  }
  return wanted;
}

Shape fit_weights(const io::Split& split, std::size_t field, const LossSpec& loss, const Shape& targets) {
  const Shape found = split.sample_shape(field);
  if (element_count(found) == 1) return {};
  const bool is_dice = ops::is_dice(loss.settings.kind);
  if (!is_dice && same_values(found, targets)) return targets;
  reject("{}: {}.sample_weight under {} needs one value for each sample{}, but samples of {} have shape {}", loss.where,
         loss.key, loss.type,
         is_dice || element_count(targets) == 1 ? "" : ", or one for each target, in shape " + to_string(targets),
         split.fields()[field].label(), to_string(found));
}

ResolvedRun resolve_run(std::shared_ptr<const RunSpec> shared_spec, RunData& data, const RankSetting& setting,
                        const io::Progress& start) {
  ResolvedRun run;
  run.spec = std::move(shared_spec);
  const RunSpec& spec = *run.spec;
  run.setting = setting;
  run.order = data.train().order();
  for (const io::Split& split : std::span(data.splits()).subspan(1)) run.validation_orders.push_back(split.order());
  run.start = start;
  run.iterations = total_iterations(spec, run.order);
  run.sync_every = spec.sync.every;
  run.is_period_open = spec.sync.max_share.has_value();
  run.activation_limit = spec.recompute.when == RecomputeSpec::When::always ? 0 : spec.recompute.activation_limit;
  const bool is_new_run = start.iteration == 0;
  if (is_new_run) check_schedule(spec, run.iterations, run.order.batches_per_epoch());

  run.model = std::make_shared<const Model>(
      spec.model, model_inputs(data),
      ForwardOptions{
          .training = true, .precision = spec.precision, .batch = run.batch_facts(), .is_new_run = is_new_run});
  for (const Model::Input& input : run.model->inputs()) {
    run.fields.push_back(deliver_input(spec, data, run.fields.size(), input));
  }
  check_model(spec, *run.model);
  run.fields.resize(spec.data.fields.size());
  for (const LossSpec& loss : spec.losses) {
    if (loss.has_target()) deliver_targets(loss, data, run);
  }
  if (spec.stop.metric.name == "mean_iou" && run.segmentation_loss() == nullptr) {
    reject("{}: train.metric is mean_iou, which needs a class for each pixel; use loss or accuracy", spec.path);
  }
  if (spec.data.validation && !spec.metrics.empty()) resolve_metrics(run, data, model_inputs(data));
  return run;
}

}  // namespace tutti
