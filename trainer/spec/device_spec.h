#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/formats/yaml/setting.h"
#include "runtime/exec/gpu_module.h"

namespace tutti {

enum class DeviceKind : std::uint8_t { automatic, cpu, cuda };

struct DeviceSpec {
  DeviceKind kind = DeviceKind::cpu;
  std::string where;
  GpuOptions gpu;
  std::vector<std::int64_t> gpu_ids;  // by local rank
  std::string gpu_ids_where;
  std::optional<bool> nccl;  // absent: unless ranks share a GPU
};

// From the run file's `device` and `gpu` keys.
DeviceSpec read_device(const Setting& run);

}  // namespace tutti
