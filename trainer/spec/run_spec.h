#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/weights/weight_rules.h"
#include "runtime/ops/loss.h"
#include "trainer/model/layer.h"
#include "trainer/spec/checkpoint_spec.h"
#include "trainer/spec/data_spec.h"
#include "trainer/spec/device_spec.h"
#include "trainer/spec/loss_spec.h"
#include "trainer/spec/optimizer_spec.h"
#include "trainer/spec/profile_spec.h"
#include "trainer/spec/schedule.h"
#include "trainer/spec/sync_spec.h"

namespace tutti {

enum class ProgressStyle : std::uint8_t { automatic, bar, lines };

// Whether the backward pass works activations out again, instead of keeping them.
struct RecomputeSpec {
  enum class When : std::uint8_t { never, if_needed, always };

  When when = When::if_needed;
  std::optional<std::size_t> activation_limit;  // bytes on each rank
};

struct LogSpec {
  std::int64_t every = 1;
  std::optional<std::int64_t> metrics_every;  // absent for `auto`
  ProgressStyle progress = ProgressStyle::automatic;
  bool tensorboard = true;
};

// A run file, checked and typed. A session holds it as a constant, and what it leaves open is settled in a
// ResolvedRun. A trial of another setting starts from a changed copy.
struct RunSpec {
  std::string path;
  std::uint64_t seed = 0;
  DeviceSpec device;
  DType precision = DType::f32;
  bool imitates_gpu = false;  // the self-test's CPU rounds wherever a GPU would
  DataSpec data;
  ModelSpec model;
  std::vector<LossSpec> losses;
  std::vector<MetricSpec> metrics;
  bool names_outputs = false;  // else there is one, which predictions and exports call `predictions`
  OptimizerSpec optimizer;
  Schedule schedule;
  std::optional<EmaSpec> ema;
  SyncSpec sync;
  std::int64_t length = 1;
  bool length_is_epochs = false;
  std::optional<std::string> initial_weights;
  WeightRules weight_rules;
  CheckpointSpec checkpoint;
  StopSpec stop;
  RecomputeSpec recompute;
  LogSpec log;
  std::optional<ProfileSpec> profile;
  std::string output;

  Value document;  // with every default filled in

  [[nodiscard]] double optimizer_steps(std::int64_t iterations) const {
    return static_cast<double>(iterations) / static_cast<double>(sync.steps_alone() ? 1 : sync.every);
  }

  // Under bf16, a CPU rounds only the factors of large products. Its other kernels would gain nothing.
  [[nodiscard]] DType activation_dtype(bool is_host) const {
    return is_host && precision == DType::bf16 && !imitates_gpu ? DType::f32 : precision;
  }
};

void allow_run_keys(const Setting& run);
std::uint64_t read_seed(const Setting& seed);
DType read_precision(const Setting& run);

RunSpec read_run_spec(const std::string& path, const std::vector<std::string>& overrides);
// `folder` is where a stored run lies now, if that may not be its `output`.
RunSpec read_run_spec(Value document, const std::vector<std::string>& overrides, const std::string& folder = {});

// What the run file has under data.train or data.validation, as YAML.
std::string data_entry(const RunSpec& spec, const char* key);

}  // namespace tutti
