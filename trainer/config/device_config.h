#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/device/gpu_module.h"
#include "trainer/document/setting.h"

namespace tutti {

enum class DeviceKind : std::uint8_t { automatic, cpu, cuda };

struct DeviceConfig {
  DeviceKind kind = DeviceKind::cpu;
  std::string where;
  GpuOptions gpu;
  std::vector<std::int64_t> gpu_ids;  // by local rank
  std::string gpu_ids_where;
  std::optional<bool> nccl;  // absent: unless ranks share a GPU
};

// From the run file's `device` and `gpu` keys.
DeviceConfig read_device(const Setting& run);

}  // namespace tutti
