#include "runtime/device/tensor_values.h"

#include <algorithm>

#include "runtime/math/functions.h"

namespace tutti {

void upload_values(Device& device, std::byte* address, const TensorType& type, const std::vector<double>& values) {
  with_float_type(type.dtype, [&]<class T>(T) {
    std::vector<T> memory(values.size());
    for (std::int64_t i = 0; i < std::ssize(values); ++i) memory[type.memory_index(i)] = static_cast<T>(values[i]);
    device.upload(address, memory.data(), type.bytes());
  });
}

std::vector<double> download_values(Device& device, const std::byte* address, const TensorType& type) {
  return with_float_type(type.dtype, [&]<class T>(T) {
    std::vector<T> memory(type.count());
    device.download(memory.data(), address, type.bytes());
    std::vector<double> values(memory.size());
    for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = memory[type.memory_index(i)];
    return values;
  });
}

std::vector<std::byte> stored_bytes(const std::vector<double>& values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  math::with_stored_type(dtype, [&]<class T>(T) {
    std::ranges::transform(values, reinterpret_cast<T*>(bytes.data()), math::stored_as<T, double>);
  });
  return bytes;
}

}  // namespace tutti
