#include "trainer/spec/device_spec.h"

namespace tutti {

DeviceSpec read_device(const Setting& run) {
  DeviceSpec spec;
  const Setting device = run.get("device", "auto");
  spec.kind = device.choice<DeviceKind>(
      {{"auto", DeviceKind::automatic}, {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}});
  spec.where = device.value().where;

  const Setting gpu = run.get("gpu", "{}");
  gpu.allow({"ids", "tf32", "deterministic", "graphs", "memory_limit", "bucket_size", "collectives"});
  if (const auto ids = gpu.find("ids")) {
    spec.gpu_ids = ids->integers(0);
    spec.gpu_ids_where = ids->value().where;
  }
  spec.gpu.tf32 = gpu.get("tf32", "false").boolean();
  spec.gpu.deterministic = gpu.get("deterministic", "false").boolean();
  spec.gpu.graphs = gpu.get("graphs", "true").boolean();
  if (const auto limit = gpu.find("memory_limit")) spec.gpu.memory_limit = limit->bytes();
  spec.gpu.bucket_bytes = gpu.get("bucket_size", "16MiB").bytes();
  spec.nccl = gpu.get("collectives", "auto")
                  .choice<std::optional<bool>>({{"auto", std::nullopt}, {"nccl", true}, {"mpi", false}});
  return spec;
}

}  // namespace tutti
