#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "trainer/spec/device_spec.h"

namespace tutti {

struct OpenedDevice {
  std::unique_ptr<Device> device;
  std::vector<DeviceFact> facts;   // the device's, with the host's
  std::vector<std::string> notes;  // what the user should know about the choice
  std::optional<GpuInfo> gpu;
  int visible_gpus = 0;
  std::string why_no_gpu;  // if one seems to be present, but `auto` chose the CPU
};

// Collective: all ranks get the same kind of device.
OpenedDevice open_device(Communicator& communicator, const DeviceSpec& spec);

// "host: node07; back end: cpu; ..."
std::string describe(const std::vector<DeviceFact>& facts);

}  // namespace tutti
