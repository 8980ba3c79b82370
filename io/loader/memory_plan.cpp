#include "io/loader/memory_plan.h"

#include <malloc.h>
#include <pthread.h>

#include <bit>

#include "io/loader/block_scan.h"
#include "runtime/base/resources.h"

namespace tutti::io {
namespace {

// Small blocks mix better, and large ones read faster. So a budget holds 256 to 4,096, or more if it is very large.
std::size_t block_bytes(std::size_t budget) {
  constexpr std::size_t kWorthARead = 32 << 10;
  constexpr std::size_t kLargest = 4 << 20;
  return std::clamp(budget / 4096, std::min(kWorthARead, budget / 256), kLargest);
}

// A lane decodes the block at the end of its window twice, which this many blocks make a small loss.
constexpr std::int64_t kBlocksInLane = 8;

// The first few lanes are worth a larger loss, since ranks that share a lane decode all of it twice. A power of two
// suits most rank counts. Lanes that take unequal parts of a batch must each take several samples.
std::int64_t choose_lanes(std::int64_t window_blocks, std::int64_t batch_size) {
  const std::int64_t first_few = std::clamp<std::int64_t>(2 * window_blocks / kBlocksInLane, 1, 4);
  const std::int64_t most = std::min(std::max(window_blocks / kBlocksInLane, first_few), batch_size);
  auto lanes = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(most)));
  while (batch_size % lanes != 0 && batch_size / lanes < 4) lanes /= 2;
  return lanes;
}

std::size_t stack_bytes() {
  pthread_attr_t attributes;
  std::size_t bytes = 0;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  return bytes;
}

}  // namespace

// Half is left for the threads' stacks, the libraries and checkpoints.
LoaderRoom fit_address_space(LoaderRoom wanted, std::size_t promised) {
  const std::optional<std::size_t> space = available_address_space();
  if (!space) return wanted;
  mallopt(M_ARENA_MAX, 1);  // or each new thread would set 64 MiB of it aside for a heap of its own
  const std::size_t half = (*space - std::min(*space, promised)) / 2;
  return {std::min(wanted.bytes, half),
          static_cast<int>(std::clamp<std::size_t>(half / 8 / stack_bytes(), 1, wanted.threads))};
}

std::size_t fit_prefetch(const std::vector<Field>& fields, std::int64_t batch_samples, std::size_t wanted) {
  std::size_t batch_bytes = kHugePage;  // which aligning may waste
  for (const Field& field : fields) batch_bytes += field.sample_bytes() * static_cast<std::size_t>(batch_samples);
  return std::max<std::size_t>(1, fit_address_space({wanted * batch_bytes}).bytes / batch_bytes);
}

MemoryPlan::MemoryPlan(const std::vector<Field>& fields, std::int64_t samples, std::size_t budget)
    : widest(&*std::ranges::max_element(fields, {}, [](const Field& field) { return field.source().row_bytes(); })),
      block_rows(widest->source().block_rows(block_bytes(budget))),
      reader_bytes(std::clamp(2 * FieldReader::bytes_for(*widest, block_rows), budget / 8, budget / 2)) {
  const std::size_t room = budget - reader_bytes;
  const std::size_t room_per_sample = room / static_cast<std::size_t>(samples);
  std::size_t sample_bytes = 0;
  for (const Field& field : fields) sample_bytes += field.sample_bytes();
  for (const Field& field : fields) {
    // Labels are worth caching beside a stream: their chunks seldom match the blocks.
    cached.push_back(sample_bytes <= room_per_sample ||
                     (&field != widest && field.sample_bytes() <= room_per_sample / 2 / fields.size()));
    if (cached.back()) {
      cache_bytes += field.sample_bytes() * static_cast<std::size_t>(samples);
    } else {
      slot_bytes += field.sample_bytes();
    }
  }
  stream_bytes = room - cache_bytes;
}

ShuffleSettings MemoryPlan::choose_shuffle(ShuffleSettings given, const BatchOrder& order) const {
  if (given.window == ShuffleSettings::kAll || (given.window == 0 && slot_bytes == 0)) return {ShuffleSettings::kAll};
  if (given.window == 0) {
    // The last eighth lets the next window's last blocks load before this one ends.
    const auto slots = static_cast<std::int64_t>(stream_bytes / (slot_bytes + SampleStream::kIndexBytes));
    given.window = std::max<std::int64_t>(1, (slots - slots / 8) / order.batch_size) * order.batch_size;
  }
  if (given.block == 0) {
    // A chunk larger than the window is decoded many times in any case.
    given.block = block_rows <= given.window ? block_rows : ceil_div(given.window, kBlocksInLane);
  }
  if (given.lanes == 0) given.lanes = choose_lanes(given.window / given.block, order.batch_size);
  return given;
}

}  // namespace tutti::io
