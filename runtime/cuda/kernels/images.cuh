#pragma once

#include "runtime/cuda/kernels/pack.cuh"
#include "runtime/math/divisor.h"

namespace tutti::cuda {

struct ImagePlace {
  std::int64_t index;  // in memory
  std::int64_t sample, pixel, channel;
};

// A channels_last tensor [samples, channels, spatial...].
struct Images {
  std::int64_t count;
  math::Divisor channels, pixels;

  explicit Images(const Shape& shape)
      : count(element_count(shape)), channels(shape[1]), pixels(element_count(axes_from(shape, 2))) {}

  [[nodiscard]] __device__ std::int64_t index(std::int64_t sample, std::int64_t pixel, std::int64_t channel) const {
    return (sample * pixels.value() + pixel) * channels.value() + channel;
  }

  // body(place) for this thread's packs of N channels. Each run of kTeam threads has the same.
  template <int N, int kTeam = 1, class Body>
  __device__ __forceinline__ void for_each_place(Body body) const {
    for (std::int64_t at = thread_in_grid() / kTeam * N; at < count; at += threads_in_grid() / kTeam * N) {
      const math::Division channel = channels.divide(at);
      const math::Division pixel = pixels.divide(channel.quotient);
      body(ImagePlace{at, pixel.quotient, pixel.remainder, channel.remainder});
    }
  }
};

}  // namespace tutti::cuda
