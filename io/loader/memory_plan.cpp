#include "io/loader/memory_plan.h"

#include <malloc.h>
#include <pthread.h>

#include <bit>
#include <cmath>

#include "io/loader/block_scan.h"
#include "io/loader/region_reader.h"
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

const Field& widest_of(const std::vector<Field>& fields) {
  return *std::ranges::max_element(fields, {}, [](const Field& field) {
    const Source& source = field.source();
    return std::pair(source.has_frame_for_each_anchor(),
                     source.row_bytes() * (source.is_cut() ? source.chunk_rows() : 1));
  });
}

// Readers of regions keep their chunks in the stream's cache. Windows need that more than a second thread.
std::size_t room_for_readers(const std::vector<Field>& fields, const Field& widest, std::int64_t rows,
                             std::size_t budget) {
  if (!widest.source().is_cut()) return std::clamp(2 * FieldReader::bytes_for(widest, rows), budget / 8, budget / 2);
  std::vector<const Field*> all;
  all.reserve(fields.size());
  for (const Field& field : fields) all.push_back(&field);
  const std::size_t each = RegionReader::bytes_for(all);
  return std::clamp(2 * each, budget / 8,
                    std::clamp(widest.source().patch().empty() ? each : 2 * each, budget / 4, budget / 2));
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

double nodes_of_room(const BatchOrder& order, Communicator& communicator) {
  const RankPlace place = communicator.place();
  const std::int64_t largest_part = communicator.maximum(place.local_ranks) * order.largest_local_batch();
  return place.nodes == 1 ? 1
                          : std::max(1.0, static_cast<double>(order.batch_size) / static_cast<double>(largest_part));
}

MemoryPlan::MemoryPlan(const std::vector<Field>& fields, std::int64_t samples, std::size_t budget)
    : widest(&widest_of(fields)),
      block_rows(widest->source().block_rows(block_bytes(budget))),
      reader_bytes(room_for_readers(fields, *widest, block_rows, budget)) {
  const std::size_t room = budget - reader_bytes;
  const std::size_t room_per_sample = room / static_cast<std::size_t>(samples);
  std::size_t sample_bytes = 0;
  for (const Field& field : fields) sample_bytes += field.sample_bytes();
  std::vector<const Field*> streamed;
  for (const Field& field : fields) {
    // Labels are worth caching beside a stream: their chunks seldom match the blocks. Patches change with each epoch.
    const bool is_small = &field != widest && field.sample_bytes() <= room_per_sample / 2 / fields.size();
    cached.push_back(field.source().patch().empty() && (sample_bytes <= room_per_sample || is_small));
    if (cached.back()) {
      cache_bytes += field.sample_bytes() * static_cast<std::size_t>(samples);
    } else {
      slot_bytes += field.sample_bytes();
      streamed.push_back(&field);
    }
  }
  stream_bytes = room - cache_bytes;
  if (widest->source().is_cut()) pieces.emplace(streamed, widest->source());
}

// The last eighth lets the next window's last blocks load before this one ends.
std::int64_t MemoryPlan::slots_in(std::size_t bytes) const {
  const auto slots = static_cast<std::int64_t>(bytes / (slot_bytes + SampleStream::kIndexBytes));
  return slots - slots / 8;
}

double MemoryPlan::draws_in_block(std::int64_t rows, const BatchOrder& order) const {
  return static_cast<double>(order.samples) / static_cast<double>(widest->source().blocks(rows).size() - 1);
}

std::int64_t MemoryPlan::window_blocks(const ShuffleSettings& shuffle, const BatchOrder& order) const {
  if (!pieces) return shuffle.window / shuffle.block;
  return std::llround(static_cast<double>(std::min(shuffle.window, order.samples)) /
                      draws_in_block(shuffle.block, order));
}

// A window is held as finished samples or as decoded chunks, whichever makes it larger. Chunks get only half of their
// room, since a rank needs all those of each lane that it takes from.
void MemoryPlan::choose_for_pieces(const PiecePlan& plan, ShuffleSettings& given, const BatchOrder& order,
                                   double nodes) const {
  constexpr int kUsualThreads = 4;
  const auto room = static_cast<double>(stream_bytes);
  const double held = room * 7 / 16;
  const std::int64_t block = given.block > 0 ? given.block : plan.choose_block(block_rows, held);
  const double each = draws_in_block(block, order);
  if (given.window == 0) {
    const auto all = static_cast<double>(order.samples);
    const double as_chunks = plan.all_bytes() <= held ? all : std::min(all, held / plan.block_bytes(block) * each);
    const std::int64_t as_samples =
        slots_in(static_cast<std::size_t>(room - std::min(plan.passing_bytes(kUsualThreads), room / 2)));
    const auto window = static_cast<std::int64_t>(nodes * std::max(as_chunks, static_cast<double>(as_samples)));
    given.window =
        std::max<std::int64_t>(1, window >= order.samples ? order.batches_per_epoch() : window / order.batch_size) *
        order.batch_size;
  }
  if (given.block > 0) return;
  const auto window_rows =
      static_cast<std::int64_t>(static_cast<double>(given.window) / each * static_cast<double>(block));
  given.block = 2 * window_rows >= widest->source().chunk_rows() ? block : window_rows / kBlocksInLane + 1;
}

// With the largest window that this many nodes hold, and its blocks.
ShuffleSettings MemoryPlan::with_window(ShuffleSettings given, const BatchOrder& order, double nodes) const {
  if (pieces) choose_for_pieces(*pieces, given, order, nodes);
  if (given.window == 0) {
    const auto slots = static_cast<std::int64_t>(nodes * static_cast<double>(slots_in(stream_bytes)));
    given.window = std::max<std::int64_t>(1, slots / order.batch_size) * order.batch_size;
  }
  if (given.block == 0) {
    // A chunk larger than the window is decoded many times in any case.
    given.block = block_rows <= given.window ? block_rows : ceil_div(given.window, kBlocksInLane);
  }
  return given;
}

// By ranks that share a lane, and by those that take from another's in an epoch's short last batch.
double MemoryPlan::share_read_again(const ShuffleSettings& shuffle, const BatchOrder& order) const {
  const Source& source = widest->source();
  const bool reads_rows_singly = !pieces && source.chunk_rows() == 1 && source.row_bytes() > kLargestGapBytes;
  if (slot_bytes == 0 || source.supplier() != nullptr || reads_rows_singly) return 0;
  const double each = draws_in_block(shuffle.block, order);
  if (each <= 1) return 0;
  const Lanes lanes(shuffle, order);
  const std::int64_t blocks_in_lane = ceil_div(window_blocks(shuffle, order), lanes.count);
  const std::int64_t last_size = order.samples % order.batch_size;
  std::int64_t lanes_read = 0;
  std::int64_t other_blocks = 0;
  for (int rank = 0; rank < std::min<std::int64_t>(order.ranks, order.batch_size); ++rank) {
    const Range own = lanes.under(share_of(order.batch_size, rank, order.ranks), order.batch_size);
    lanes_read += own.size();
    const Range last = share_of(last_size, rank, order.ranks);
    if (last.size() == 0) continue;
    const std::int64_t in_own =
        std::min(last.end, lanes.start(own.end, last_size)) - std::max(last.begin, lanes.start(own.begin, last_size));
    other_blocks +=
        std::min(last.size() - std::max<std::int64_t>(in_own, 0), lanes.under(last, last_size).size() * blocks_in_lane);
  }
  return static_cast<double>(lanes_read) / static_cast<double>(lanes.count) - 1 +
         static_cast<double>(other_blocks) * each / static_cast<double>(order.samples);
}

ShuffleSettings MemoryPlan::choose_shuffle(const ShuffleSettings& given, const BatchOrder& order, double nodes) const {
  constexpr int kFewRanks = 4;
  constexpr double kMostReadAgain = 0.25;
  if (given.window == ShuffleSettings::kAll || (given.window == 0 && slot_bytes == 0)) return {ShuffleSettings::kAll};
  ShuffleSettings common = with_window(given, order, 1);
  if (given.lanes > 0 && !given.lanes_are_ranks) return common;
  if (given.lanes == 0) {
    // Ranks that share a lane of windows must each hold all its chunks, so the first few lanes are worth still more.
    const std::int64_t blocks = window_blocks(common, order);
    common.lanes =
        choose_lanes(pieces ? std::max(blocks, std::min(2 * blocks, 2 * kBlocksInLane)) : blocks, order.batch_size);
    if (order.ranks <= kFewRanks || share_read_again(common, order) <= kMostReadAgain) return common;
  }

  ShuffleSettings fitted = with_window(given, order, nodes);
  fitted.lanes = given.lanes > 0 ? given.lanes : order.ranks;
  fitted.lanes_are_ranks = true;
  // No larger than the lanes need, so that the run can go on with fewer nodes.
  const double needed = static_cast<double>(4 * kBlocksInLane * fitted.lanes) * draws_in_block(fitted.block, order);
  const std::int64_t window = round_up(std::min<std::int64_t>(std::llround(needed), order.samples), order.batch_size);
  fitted.window = std::clamp(window, common.window, fitted.window);
  return fitted;
}

}  // namespace tutti::io
