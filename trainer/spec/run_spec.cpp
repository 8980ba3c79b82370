#include "trainer/spec/run_spec.h"

#include <fmt/core.h>

#include <filesystem>

#include "io/checkpoint/run_files.h"
#include "io/files/lookup.h"
#include "io/formats/yaml/setting.h"
#include "io/formats/yaml/yaml.h"
#include "trainer/spec/field_specs.h"
#include "trainer/spec/model_file_spec.h"
#include "trainer/spec/overrides.h"

namespace tutti {
namespace {

constexpr std::int64_t kMostIterations = 1'000'000'000'000;

// The field `input`, or the only one that can be meant.
std::string first_input(const std::vector<Setting>& sections, const std::vector<LossSpec>& losses) {
  std::vector<std::string> fields;
  fields.reserve(sections.size());
  for (const Setting& section : sections) fields.push_back(section.value().key);
  if (std::ranges::count(fields, "input") > 0) return "input";
  std::vector<std::string> free = fields;
  for (const LossSpec& loss : losses) {
    std::erase_if(free, [&](const std::string& name) { return name == loss.target_name || name == loss.weights_name; });
  }
  return free.size() == 1 ? free[0] : (fields.size() == 1 ? fields[0] : "");
}

// These refer to each other by name.
void read_data_model_and_losses(const Setting& run, std::uint64_t data_seed, const std::filesystem::path& folder,
                                RunSpec& spec) {
  const Setting data = run.at("data");
  allow_data_keys(data);
  ModelSpec& model = spec.model;
  model.field_names = field_names(data);
  if (run.at("model").value().kind == Value::Kind::map) {
    read_model_file(run.at("model"), folder, model);
  } else {
    model.layers = read_layers(run.at("model"));
  }
  spec.losses = model.gives_losses ? captured_losses(run, *model.file) : read_losses(run, model);
  spec.names_outputs = model.file || run.find("losses") || run.at("loss").find("output");
  model.first_input = first_input(field_sections(data), spec.losses);
  const ModelOutline outline(run.at("model"), model);
  spec.data =
      read_data(data, read_fields(data, model, outline, spec.precision, spec.losses), model.field_names, data_seed);
}

RecomputeSpec read_recompute(const Setting& train) {
  using When = RecomputeSpec::When;
  RecomputeSpec spec;
  if (const auto when = train.find("recompute"))
    spec.when = when->choice<When>({{"auto", When::if_needed}, {"always", When::always}, {"never", When::never}});
  if (const auto limit = train.find("activation_limit")) {
    if (spec.when != When::if_needed) limit->complain("is only for 'recompute: auto'");
    spec.activation_limit = limit->bytes();
  }
  return spec;
}

LogSpec read_log(const Setting& log) {
  log.allow({"every", "metrics_every", "progress", "tensorboard"});
  const std::int64_t every = log.get("every", "100").integer(1);
  const Setting metrics_every = log.get("metrics_every", "auto");
  return {every, metrics_every.is("auto") ? std::nullopt : std::optional(metrics_every.integer(1)),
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

void allow_run_keys(const Setting& run) {
  run.allow({"seed",   "device",  "gpu",        "precision", "data",    "model", "loss",
             "losses", "metrics", "optimizer",  "schedule",  "ema",     "sync",  "train",
             "init",   "freeze",  "checkpoint", "log",       "profile", "output"});
}

std::uint64_t read_seed(const Setting& seed) { return seed.integer(0, std::numeric_limits<std::int64_t>::max()); }

DType read_precision(const Setting& run) {
  return run.get("precision", "fp32")
      .choice<DType>({{"fp32", DType::f32}, {"bf16", DType::bf16}, {"fp16", DType::f16}, {"fp64", DType::f64}});
}

RunSpec read_run_spec(const std::string& path, const std::vector<std::string>& overrides) {
  return read_run_spec(read_yaml_file(path), overrides);
}

RunSpec read_run_spec(Value document, const std::vector<std::string>& overrides, const std::string& folder) {
  const std::string path = document.where;
  // Another seed on the command line leaves a stored run's validation fraction as it was.
  std::optional<Value> stored_seed;
  if (const Value* seed = document.find("seed")) stored_seed = *seed;
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  const Setting run(document, "");
  allow_run_keys(run);

  RunSpec spec;
  spec.path = path;
  spec.seed = read_seed(run.get("seed", "0"));
  spec.device = read_device(run);
  spec.precision = read_precision(run);
  const bool was_stored = stored_seed && run.at("data").find("split_rows");
  const std::optional<Setting> output = run.find("output");
  std::filesystem::path copies = folder.empty() && output ? output->text() : folder;
  // An output folder's run.yaml names the folder as it was, before any move.
  const std::filesystem::path beside = std::filesystem::path(path).parent_path();
  if (folder.empty() && run_file(beside) == path && io::is_there(record_file(beside))) copies = beside;
  read_data_model_and_losses(run, was_stored ? read_seed({*stored_seed, "seed"}) : spec.seed, copies, spec);
  spec.optimizer = read_optimizer(run.at("optimizer"));
  const Setting schedule = run.get("schedule", "{}");
  spec.schedule = read_schedule(schedule, spec.optimizer);
  if (spec.schedule.kind == Schedule::Kind::plateau && !spec.data.validation)
    schedule.complain("follows the validation scores, and so needs data.validation");
  if (const auto ema = run.find("ema")) spec.ema = read_ema(*ema);
  const Setting sync = run.get("sync", "{}");

  const Setting train = run.at("train");
  train.allow({"epochs", "iterations", "time_limit", "validate_every", "metric", "goal", "early_stopping", "on_nan",
               "recompute", "activation_limit"});
  spec.recompute = read_recompute(train);
  spec.length_is_epochs = train.find("epochs").has_value();
  spec.length =
      train.one_of("epochs", "iterations").integer(1, spec.length_is_epochs ? kLargestCount : kMostIterations);

  if (const auto init = run.find("init")) {
    spec.weight_rules = read_weight_rules(*init);
    if (const auto weights = init->find("weights")) spec.initial_weights = weights->text();
  }
  if (const auto freeze = run.find("freeze")) spec.model.freezing = read_freezing(*freeze);
  spec.checkpoint = read_checkpoint(run);
  spec.metrics = read_metrics(run, spec);
  spec.stop = read_stops(train, spec.checkpoint, read_chosen_metric(train, spec), spec.data.validation.has_value());
  spec.sync = read_sync(sync, spec.precision, spec.stop.skip_non_finite);
  if (const math::OptimizerFacts& facts = math::facts_of(spec.optimizer.rule.kind);
      facts.needs_whole_tensors && spec.sync.shard_optimizer) {
    sync.at("shard_optimizer")
        .complain(fmt::format("cuts tensors apart, but {} steps each as a whole. Remove it, or use adamw", facts.name));
  }
  spec.device.gpu.timeout_seconds = sync.get("timeout", "600").number(kPositive);
  spec.log = read_log(run.get("log", "{}"));
  spec.profile = read_profile(run);
  spec.output = read_output(run, path);
  spec.document = std::move(document);
  return spec;
}

std::string data_entry(const RunSpec& spec, const char* key) {
  const Value* entry = spec.document.find("data")->find(key);
  return entry == nullptr ? "" : to_yaml(*entry);
}

}  // namespace tutti
