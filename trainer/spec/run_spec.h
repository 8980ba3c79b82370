#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/ops/loss.h"
#include "trainer/model/fine_tuning.h"
#include "trainer/model/layer.h"
#include "trainer/spec/checkpoint_spec.h"
#include "trainer/spec/data_spec.h"
#include "trainer/spec/device_spec.h"
#include "trainer/spec/optimizer.h"
#include "trainer/spec/schedule.h"
#include "trainer/spec/sync_spec.h"

namespace tutti {

enum class ProgressStyle : std::uint8_t { automatic, bar, lines };

struct LogSpec {
  std::int64_t every = 1;
  std::int64_t metrics_every = 1;
  ProgressStyle progress = ProgressStyle::automatic;
  bool tensorboard = true;
};

struct RunSpec {
  std::string path;
  std::uint64_t seed = 0;
  DeviceSpec device;
  DType precision = DType::f32;
  DataSpec data;
  std::vector<Layer> model;
  ops::LossSettings loss;
  std::string loss_name;
  OptimizerSpec optimizer;
  Schedule schedule;
  SyncSpec sync;
  std::int64_t length = 1;
  bool length_is_epochs = false;
  std::optional<std::string> initial_weights;
  WeightRules weight_rules;
  Freezing freezing;
  CheckpointSpec checkpoint;
  StopSpec stop;
  LogSpec log;
  std::string output;

  Value document;  // with every default filled in

  [[nodiscard]] double optimizer_steps(std::int64_t iterations) const {
    return static_cast<double>(iterations) / static_cast<double>(sync.average == Average::gradients ? sync.every : 1);
  }
};

RunSpec read_run_spec(const std::string& path, const std::vector<std::string>& overrides);
RunSpec read_run_spec(Value document, const std::vector<std::string>& overrides);

}  // namespace tutti
