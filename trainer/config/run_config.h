#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/ops/loss.h"
#include "trainer/config/checkpoint_config.h"
#include "trainer/config/data_config.h"
#include "trainer/config/device_config.h"
#include "trainer/config/sync_config.h"
#include "trainer/model/fine_tuning.h"
#include "trainer/model/layer.h"
#include "trainer/optimizer/optimizer.h"
#include "trainer/optimizer/schedule.h"

namespace tutti {

enum class ProgressStyle : std::uint8_t { automatic, bar, lines };

struct LogConfig {
  std::int64_t every = 1;
  std::int64_t metrics_every = 1;
  ProgressStyle progress = ProgressStyle::automatic;
  bool tensorboard = true;
};

struct RunConfig {
  std::string path;
  std::uint64_t seed = 0;
  DeviceConfig device;
  DType precision = DType::f32;
  DataConfig data;
  std::vector<Layer> model;
  ops::LossSettings loss;
  std::string loss_name;
  OptimizerConfig optimizer;
  Schedule schedule;
  SyncConfig sync;
  std::int64_t length = 1;
  bool length_is_epochs = false;
  std::optional<std::string> initial_weights;
  WeightRules weight_rules;
  Freezing freezing;
  CheckpointConfig checkpoint;
  StopConfig stop;
  LogConfig log;
  std::string output;

  Value document;  // with every default filled in

  [[nodiscard]] double optimizer_steps(std::int64_t iterations) const {
    return static_cast<double>(iterations) / static_cast<double>(sync.average == Average::gradients ? sync.every : 1);
  }
};

RunConfig read_run_config(const std::string& path, const std::vector<std::string>& overrides);
RunConfig read_run_config(Value document, const std::vector<std::string>& overrides);

}  // namespace tutti
