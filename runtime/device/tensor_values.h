#pragma once

#include <vector>

#include "runtime/device/device.h"

// Copies a tensor in fp32 or fp64 to and from a device. The values are in row-major order, whatever its layout.
namespace tutti {

void upload_values(Device& device, std::byte* address, const TensorType& type, const std::vector<double>& values);
std::vector<double> download_values(Device& device, const std::byte* address, const TensorType& type);

// The values as a tensor of any dtype holds them.
std::vector<std::byte> stored_bytes(const std::vector<double>& values, DType dtype);

}  // namespace tutti
