#include "trainer/spec/run_spec.h"

#include <filesystem>

#include "io/formats/yaml/setting.h"
#include "io/formats/yaml/yaml.h"
#include "trainer/spec/model_data.h"
#include "trainer/spec/overrides.h"
#include "trainer/spec/profile_spec.h"

namespace tutti {
namespace {

constexpr std::int64_t kMostIterations = 1'000'000'000'000;

std::uint64_t read_seed(const Setting& seed) { return seed.integer(0, std::numeric_limits<std::int64_t>::max()); }

ops::LossSettings read_loss(const Setting& loss) {
  using ops::LossKind;
  loss.value().expand_scalar("type");
  loss.allow({"type", "label_smoothing", "class_weights", "ignore_class", "pos_weight", "delta"});
  ops::LossSettings settings;
  settings.kind = loss.at("type").choice<LossKind>({{"cross_entropy", LossKind::cross_entropy},
                                                    {"binary_cross_entropy", LossKind::binary_cross_entropy},
                                                    {"mse", LossKind::mse},
                                                    {"mae", LossKind::mae},
                                                    {"huber", LossKind::huber}});
  if (settings.kind == LossKind::cross_entropy) {
    loss.allow({"type", "label_smoothing", "class_weights", "ignore_class"});
    if (const auto ignored = loss.find("ignore_class")) settings.ignored_class = ignored->integer(-kLargestCount);
    settings.label_smoothing = loss.get("label_smoothing", "0").number(kZeroToOne);
    if (const auto weights = loss.find("class_weights")) {
      settings.class_weights = weights->numbers(kNotNegative);
      if (std::ranges::max(settings.class_weights) == 0) weights->complain("are all 0, so nothing would be learnt");
    }
  } else if (settings.kind == LossKind::binary_cross_entropy) {
    loss.allow({"type", "pos_weight"});
    settings.positive_weight = loss.get("pos_weight", "1").number(kPositive);
  } else if (settings.kind == LossKind::huber) {
    loss.allow({"type", "delta"});
    settings.huber_delta = loss.get("delta", "1").number(kPositive);
  } else {
    loss.allow({"type"});
  }
  return settings;
}

LogSpec read_log(const Setting& log) {
  log.allow({"every", "metrics_every", "progress", "tensorboard"});
  return {log.get("every", "100").integer(1), log.get("metrics_every", "1").integer(1),
          log.get("progress", "auto")
              .choice<ProgressStyle>(
                  {{"auto", ProgressStyle::automatic}, {"bar", ProgressStyle::bar}, {"lines", ProgressStyle::lines}}),
          log.get("tensorboard", "true").boolean()};
}

std::string read_output(const Setting& run, const std::filesystem::path& run_file) {
  const bool given = run.find("output").has_value();
  const Setting output = run.get("output", "runs/");
  if (!given) output.value().text += run_file.stem().string();
  return output.text();
}

}  // namespace

RunSpec read_run_spec(const std::string& path, const std::vector<std::string>& overrides) {
  return read_run_spec(read_yaml_file(path), overrides);
}

RunSpec read_run_spec(Value document, const std::vector<std::string>& overrides) {
  const std::string path = document.where;
  // Another seed on the command line leaves a stored run's validation fraction as it was.
  std::optional<Value> stored_seed;
  if (const Value* seed = document.find("seed")) stored_seed = *seed;
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  const Setting run(document, "");
  run.allow({"seed", "device", "gpu", "precision", "data", "model", "loss", "optimizer", "schedule", "sync", "train",
             "init", "freeze", "checkpoint", "log", "profile", "output"});

  RunSpec spec;
  spec.path = path;
  spec.seed = read_seed(run.get("seed", "0"));
  spec.device = read_device(run);
  spec.precision =
      run.get("precision", "fp32")
          .choice<DType>({{"fp32", DType::f32}, {"bf16", DType::bf16}, {"fp16", DType::f16}, {"fp64", DType::f64}});
  const Setting data = run.at("data");
  spec.loss = read_loss(run.at("loss"));
  spec.loss_name = run.at("loss").at("type").text();
  const bool was_stored = stored_seed && data.find("split_rows");
  spec.data = read_data(data, spec.loss, was_stored ? read_seed({*stored_seed, "seed"}) : spec.seed);
  spec.model = read_layers(run.at("model"));
  fit_data_to_model(run, spec.precision, spec.data);
  spec.optimizer = read_optimizer(run.at("optimizer"));
  spec.schedule = read_schedule(run.get("schedule", "{}"), spec.optimizer.learning_rate);
  const Setting sync = run.get("sync", "{}");

  const Setting train = run.at("train");
  train.allow({"epochs", "iterations", "time_limit", "metric", "early_stopping", "on_nan"});
  spec.length_is_epochs = train.find("epochs").has_value();
  spec.length =
      train.one_of("epochs", "iterations").integer(1, spec.length_is_epochs ? kLargestCount : kMostIterations);

  if (const auto init = run.find("init")) {
    spec.weight_rules = read_weight_rules(*init);
    if (const auto weights = init->find("weights")) spec.initial_weights = weights->text();
  }
  if (const auto freeze = run.find("freeze")) spec.freezing = read_freezing(*freeze);
  spec.checkpoint = read_checkpoint(run);
  spec.stop = read_stops(train, spec.checkpoint, spec.loss, spec.data.validation.has_value());
  spec.sync = read_sync(sync, spec.precision, spec.stop.skip_non_finite);
  spec.device.gpu.timeout_seconds = sync.get("timeout", "600").number(kPositive);
  spec.log = read_log(run.get("log", "{}"));
  read_profile(run);
  spec.output = read_output(run, path);
  spec.document = std::move(document);
  return spec;
}

}  // namespace tutti
