#include "tests/cuda/stand_in/libraries/gpu.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "runtime/math/half.h"

namespace tutti::stand_in {

int setting(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text == nullptr ? otherwise : std::stoi(text);
}

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "the GPU stand-in saw a rule broken: %s\n", rule);
  std::abort();
}

void use_workspace(void* workspace, std::size_t bytes) {
  if (bytes == 0) return;
  require(is_device_memory(workspace, bytes), "a workspace lies in device memory");
  require(reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0, "a workspace is aligned to 256 bytes");
  std::memset(workspace, 0xff, bytes);
}

std::vector<double> load(const void* source, std::size_t count, DType dtype, bool as_tf32) {
  require(is_device_memory(source, count * size_of(dtype)), "an input lies in device memory");
  std::vector<double> values(count);
  math::with_stored_float_type(dtype,
                               [&]<class T>(T) { std::copy_n(static_cast<const T*>(source), count, values.begin()); });
  if (as_tf32) {
    for (double& value : values) {
      value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) & 0xffffe000U);
    }
  }
  return values;
}

void store(void* destination, const std::vector<double>& values, DType dtype) {
  require(is_device_memory(destination, values.size() * size_of(dtype)), "an output lies in device memory");
  math::with_stored_float_type(dtype, [&]<class T>(T) {
    std::ranges::transform(values, static_cast<T*>(destination),
                           [](double value) { return T(static_cast<math::Wide<T>>(value)); });
  });
}

double read_scale(const void* factor, DType dtype) {
  return dtype == DType::f64 ? *static_cast<const double*>(factor) : *static_cast<const float*>(factor);
}

std::vector<double> blend(double alpha, std::vector<double> values, double beta, const void* earlier, DType dtype) {
  const std::vector<double> old = beta == 0 ? std::vector<double>(values.size()) : load(earlier, values.size(), dtype);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = alpha * values[i] + beta * old[i];
  return values;
}

}  // namespace tutti::stand_in
