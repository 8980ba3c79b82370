#include "io/loader/sample_stream.h"

#include <algorithm>
#include <numeric>

#include "io/loader/loader_thread.h"
#include "io/loader/region_reader.h"
#include "runtime/base/span_log.h"
#include "runtime/base/stopwatch.h"

namespace tutti::io {

SampleStream::SampleStream(StreamPlan plan) : plan_(std::move(plan)), memory_(plan_.fields.size()) {
  const std::int64_t share = plan_.order.local_batch(0).size();
  slot_count_ = plan_.held_batches * share;
  free_slots_.reserve(slot_count_);
  for (std::size_t field = 0; field < memory_.size(); ++field) {
    memory_[field].reserve(slot_count_ * plan_.fields[field]->sample_bytes());
    has_patches_ |= !plan_.fields[field]->source().patch().empty();
  }
  for (Window& each : windows_) {
    each.samples.reserve(plan_.window_batches * share);
    each.rows.reserve(plan_.window_batches * share);
  }
  threads_.reserve(plan_.readers.threads);
  try {
    for (int thread = 0; thread < plan_.readers.threads; ++thread) {
      Readers& readers = readers_.emplace_back();
      const auto regions = plan_.cache ? std::make_shared<RegionReader>(plan_.fields, plan_.cache) : nullptr;
      for (const Field* field : plan_.fields) readers.fields.emplace_back(*field, plan_.readers.most_rows, regions);
      threads_.push_back(start_loader_thread<std::thread>([this, &readers] { work(readers); }));
    }
  } catch (const std::exception&) {
    stop();
    throw;
  }
}

SampleStream::~SampleStream() { stop(); }

void SampleStream::stop() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  work_waiting_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::span<const SampleStream::Held> SampleStream::acquire(std::int64_t batch) {
  Lock lock(mutex_);
  if (batch != next_batch_) restart(lock, batch);
  const Window& current = window(in_use_);
  work_done_.wait(lock, [&] {
    return current.listed && current.loaded == current.taken && (current.error || current.taken == current.rows.size());
  });
  if (current.error) std::rethrow_exception(current.error);
  return std::span(current.samples).subspan(current.used, plan_.order.local_batch(batch).size());
}

LoadCost SampleStream::release() {
  const Lock lock(mutex_);
  Window& current = window(in_use_);
  for (std::int64_t left = plan_.order.local_batch(next_batch_).size(); left > 0; --left) {
    free_slots_.push_back(current.samples[current.used++].slot);
  }
  if (++next_batch_ == current.batches.end) {
    current.listed = false;
    ++in_use_;
    work_waiting_.notify_all();
  } else if (slots_awaited_ > 0 && free_slots_.size() >= slots_awaited_) {
    work_waiting_.notify_one();
  }
  return std::exchange(cost_, {});
}

void SampleStream::restart(Lock& lock, std::int64_t batch) {
  next_batch_ = -1;
  work_done_.wait(lock, [&] { return busy_ == 0; });
  for (Window& each : windows_) each.listed = false;
  free_slots_.resize(slot_count_);
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
  in_use_ = begun_ = 0;
  next_batch_ = next_listed_ = batch;
  work_waiting_.notify_all();
}

void SampleStream::work(Readers& readers) {
  Lock lock(mutex_);
  while (!stopping_) {
    const bool worked = next_batch_ >= 0 && (load_next_block(lock, readers) || list_next_window(lock));
    if (worked) {
      work_done_.notify_one();
    } else {
      work_waiting_.wait(lock);
    }
  }
}

// The rest of the shuffle's window, or of an even piece of it if it is too large.
Range SampleStream::batches_from(std::int64_t batch) const {
  const std::int64_t epoch_start = batch - batch % plan_.order.batches_per_epoch();
  const Range whole =
      plan_.lanes ? plan_.lanes->window_of(batch) : Range{epoch_start, epoch_start + plan_.order.batches_per_epoch()};
  const std::int64_t pieces = ceil_div(whole.size(), plan_.window_batches);
  return {batch, whole.begin + share_holding(batch - whole.begin, whole.size(), pieces).end};
}

bool SampleStream::list_next_window(Lock& lock) {
  if (listing_ || begun_ == in_use_ + std::ssize(windows_)) return false;
  Window& next = window(begun_++);
  next.batches = batches_from(next_listed_);
  next_listed_ = next.batches.end;
  next.taken = next.loaded = next.used = 0;
  next.error = nullptr;
  listing_ = true;
  ++busy_;
  lock.unlock();

  const Stopwatch watch;
  next.samples.clear();
  next.rows.clear();
  const std::int64_t epoch = next.batches.begin / plan_.order.batches_per_epoch();
  for (std::int64_t batch = next.batches.begin; batch < next.batches.end; ++batch) {
    const Range share = plan_.order.local_batch(batch);
    for (std::int64_t position = share.begin; position < share.end; ++position) {
      const std::int64_t draw = plan_.lanes ? plan_.lanes->sample_at(position) : plan_.order.row_at(position);
      next.rows.push_back(
          {plan_.draws->subset().row_of(plan_.draws->sample_of(draw, epoch)), std::ssize(next.samples)});
      next.samples.push_back({draw, 0});
    }
  }
  std::ranges::sort(next.rows, {}, [](WantedRow wanted) { return std::pair(wanted.row, wanted.slot); });
  log_spans("reader", {{"list samples", watch.seconds()}});

  lock.lock();
  cost_.seconds.transform += watch.seconds();
  --busy_;
  listing_ = false;
  next.listed = true;
  work_waiting_.notify_all();
  return true;
}

// Windows load in order, so the one in use never waits for slots that a later one has taken.
bool SampleStream::load_next_block(Lock& lock, Readers& readers) {
  slots_awaited_ = 0;
  Window* loading = &window(in_use_);
  if (loading->listed && !loading->error && loading->taken == loading->rows.size()) loading = &window(in_use_ + 1);
  if (!loading->listed || loading->error || loading->taken == loading->rows.size()) return false;

  const std::size_t first = loading->taken;
  std::span<WantedRow> rows = std::span(loading->rows).subspan(first);
  const std::int64_t block_end = *std::ranges::upper_bound(plan_.blocks, rows.front().row);
  rows = {rows.begin(), std::ranges::lower_bound(rows, block_end, {}, &WantedRow::row)};
  rows = rows.first(std::min(rows.size(), plan_.most_rows_in_hand));
  if (rows.size() > free_slots_.size()) {
    slots_awaited_ = rows.size();
    return false;
  }
  readers.patches.clear();
  const std::int64_t epoch = loading->batches.begin / plan_.order.batches_per_epoch();
  for (WantedRow& row : rows) {
    if (has_patches_) readers.patches.push_back(plan_.draws->patch_of(loading->samples[row.slot].draw, epoch));
    row.slot = loading->samples[row.slot].slot = free_slots_.back();
    free_slots_.pop_back();
  }
  loading->taken += rows.size();
  ++busy_;
  work_waiting_.notify_one();
  lock.unlock();

  LoadCost cost;
  std::exception_ptr error;
  try {
    for (std::size_t field = 0; field < memory_.size(); ++field) {
      readers.fields[field].load(rows, memory_[field].data(), cost, readers.patches);
    }
  } catch (const std::exception&) {
    error = std::current_exception();
  }

  lock.lock();
  --busy_;
  cost_ += cost;
  loading->loaded += rows.size();
  if (error && (!loading->error || first < loading->error_at)) {
    loading->error = error;
    loading->error_at = first;
  }
  return true;
}

}  // namespace tutti::io
