#include "trainer/diagnostics/doctor/trial_data.h"

#include <deque>

#include "io/loader/field_reader.h"
#include "io/loader/memory_plan.h"
#include "runtime/base/stopwatch.h"
#include "trainer/diagnostics/doctor/job_facts.h"

namespace tutti::doctor {
namespace {

constexpr double kMostBytesEach = 128 * 0x1p20;  // that a rank loads in a moment

struct Probe {
  io::LoadSeconds per_row;
  double seconds_per_row = 0;
};

// Blocks from the end of this rank's share of the rows, which leaves the trial's own rows out of the page cache.
Probe probe_files(const io::Split& train, std::int64_t block_rows, double seconds) {
  std::deque<io::FieldReader> readers;
  for (const io::Field& field : train.fields()) readers.emplace_back(field, block_rows);
  io::Scratch memory;
  const Range share = share_of(train.subset().rows, train.order().rank, train.order().ranks);
  io::LoadCost cost;
  std::vector<io::WantedRow> rows;
  double done = 0;
  const Stopwatch watch;
  for (std::int64_t end = share.end; end > share.begin && (done == 0 || watch.seconds() < seconds); end = rows[0].row) {
    rows.clear();
    for (std::int64_t row = (end - 1) / block_rows * block_rows; row < end; ++row) rows.push_back({row, 0});
    for (std::size_t index = 0; const io::Field& field : train.fields()) {
      io::FieldReader& reader = readers[index++];
      if (field.spec().is_input()) {
        reader.load(rows, memory.reserve(field.sample_bytes()), cost);
      } else {  // its classes may be unknown
        reader.read(rows, [](const io::StoredSample& /*sample*/, std::int64_t /*slot*/) {});
      }
    }
    done += static_cast<double>(rows.size());
  }
  if (done == 0) return {};
  return {{cost.seconds.read / done, cost.seconds.decode / done, cost.seconds.transform / done},
          watch.seconds() / done};
}

}  // namespace

TrialData choose_trial_data(const io::Split& train, const io::Sources& sources, const io::LoadSettings& loading,
                            double moment, Communicator& communicator) {
  const io::BatchOrder& order = train.order();
  const io::MemoryPlan plan(train.fields(), order.samples, train.settings().memory);
  Probe probe;
  together(communicator, [&] { probe = probe_files(train, plan.block_rows, moment / 4); });
  double sample_bytes = 0;
  for (const io::Field& field : train.fields()) sample_bytes += static_cast<double>(field.sample_bytes());
  const double rows_each = std::min(moment / std::max(probe.seconds_per_row, 1e-12), kMostBytesEach / sample_bytes);
  const std::int64_t quick_rows =
      round_up(std::max<std::int64_t>(1, communicator.minimum(static_cast<std::int64_t>(rows_each)) * order.ranks),
               order.batch_size);

  TrialData data{sources, loading, quick_rows, probe.per_row};
  const bool streams = communicator.any(will_stream(train));
  if (!streams) {
    data.sources = first_rows(sources, 2 * quick_rows);
    return data;
  }

  // Fewer blocks would leave ranks without a lane of their own, and have them decode too many blocks twice.
  constexpr std::int64_t kBlocksInLane = 8;
  const io::ShuffleSettings shuffle =
      plan.choose_shuffle(loading.shuffle, order, io::nodes_of_room(order, communicator));
  const std::int64_t window =
      std::max(quick_rows, kBlocksInLane * std::max(plan.block_rows, shuffle.block) * order.ranks);
  const auto rows_in_memory = static_cast<std::int64_t>(static_cast<double>(loading.memory) / sample_bytes);
  if (order.shuffle && loading.shuffle.window > rows_in_memory && plan.widest->source().chunk_rows() > 1) {
    // Each filling of the memory decodes most of the chunks. With all of it smaller, that happens as often an epoch.
    const double scale = std::min(1.0, 2 * static_cast<double>(window) / static_cast<double>(order.samples));
    data.sources = first_rows(sources, 2 * window);
    data.loading.memory =
        std::max<std::size_t>(1, static_cast<std::size_t>(scale * static_cast<double>(loading.memory)));
    return data;
  }
  if (order.shuffle && shuffle.window > window && shuffle.window != io::ShuffleSettings::kAll)
    data.loading.shuffle.window = window;
  if (order.shuffle && shuffle.window == io::ShuffleSettings::kAll && rows_in_memory > window) {
    data.loading.memory = static_cast<std::size_t>(static_cast<double>(window) * sample_bytes);
  }
  // Labels are cached beside a stream, and may lie in as many files as the samples.
  constexpr std::int64_t kMostWindows = 64;
  data.sources = first_rows(sources, std::max(kMostWindows * window, 2 * rows_in_memory));
  return data;
}

}  // namespace tutti::doctor
