#include "trainer/config/device_config.h"

namespace tutti {

DeviceConfig read_device(const Setting& run) {
  DeviceConfig config;
  const Setting device = run.get("device", "auto");
  config.kind = device.choice<DeviceKind>(
      {{"auto", DeviceKind::automatic}, {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}});
  config.where = device.value().where;

  const Setting gpu = run.get("gpu", "{}");
  gpu.allow({"ids", "tf32", "deterministic", "graphs", "memory_limit", "bucket_size", "collectives"});
  if (const auto ids = gpu.find("ids")) {
    config.gpu_ids = ids->integers(0);
    config.gpu_ids_where = ids->value().where;
  }
  config.gpu.tf32 = gpu.get("tf32", "false").boolean();
  config.gpu.deterministic = gpu.get("deterministic", "false").boolean();
  config.gpu.graphs = gpu.get("graphs", "true").boolean();
  if (const auto limit = gpu.find("memory_limit")) config.gpu.memory_limit = limit->bytes();
  config.gpu.bucket_bytes = gpu.get("bucket_size", "16MiB").bytes();
  config.nccl = gpu.get("collectives", "auto")
                    .choice<std::optional<bool>>({{"auto", std::nullopt}, {"nccl", true}, {"mpi", false}});
  return config;
}

}  // namespace tutti
