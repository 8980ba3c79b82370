#include "io/loader/block_scan.h"

#include <atomic>

#include "io/loader/loader_thread.h"
#include "io/loader/memory_plan.h"
#include "runtime/base/interruption.h"

namespace tutti::io {
namespace {

constexpr std::size_t kBlockBytes = 256 << 10;

}  // namespace

std::size_t reader_bytes(const std::vector<const Field*>& fields, std::int64_t rows) {
  std::size_t bytes = 0;
  for (const Field* field : fields) bytes += FieldReader::bytes_for(*field, rows);
  return bytes;
}

ReaderSize fit_readers(const std::vector<const Field*>& fields, ReaderSize wanted, std::size_t bytes) {
  const std::size_t each = reader_bytes(fields, wanted.most_rows);
  if (each <= bytes) return {static_cast<int>(std::min<std::size_t>(wanted.threads, bytes / each)), wanted.most_rows};
  // The chunks that it must hold anyway are no reason to read less than their size.
  const std::size_t chunks = reader_bytes(fields, 0);
  const std::size_t row = reader_bytes(fields, 1) - chunks;
  const std::size_t rows = std::max(bytes - std::min(bytes, chunks), chunks / 2) / row;
  return {1, std::clamp<std::int64_t>(static_cast<std::int64_t>(rows), 1, wanted.most_rows)};
}

BlockScan::BlockScan(const Field& field, Subset subset, int threads, std::size_t bytes)
    : field_(field), subset_(std::move(subset)) {
  const std::int64_t rows = field.source().block_rows(kBlockBytes);
  blocks_ = field.source().blocks(rows);
  const LoaderRoom room = fit_address_space({bytes, threads});
  readers_ = fit_readers({&field}, {room.threads, rows}, room.bytes);
}

void BlockScan::run(Range range, std::int64_t tasks, const Visit& visit) const {
  constexpr std::int64_t kMostListedRows = 1 << 16;
  std::atomic<std::int64_t> next = range.begin;
  std::atomic<std::int64_t> failed_task = range.end;
  std::mutex mutex;
  std::exception_ptr error;
  const auto work = [&] {
    std::int64_t task = range.begin;
    try {
      FieldReader reader(field_, readers_.most_rows);
      std::vector<WantedRow> rows;
      while ((task = next++) < failed_task) {
        const Range share = share_of(blocks(), task, tasks);
        for (std::int64_t block = share.begin; block < share.end && task < failed_task; ++block) {
          const std::int64_t end = first_sample_of(block + 1);
          for (std::int64_t sample = first_sample_of(block); sample < end;) {
            for (rows.clear(); sample < end && std::ssize(rows) < kMostListedRows; ++sample) {
              rows.push_back({subset_.row_of(sample), sample});
            }
            allow_interruption();
            visit(task, reader, rows);
          }
        }
      }
    } catch (const std::exception&) {
      const std::scoped_lock lock(mutex);
      if (error && task >= failed_task) return;
      failed_task = task;
      error = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (std::ssize(helpers) + 1 < std::min<std::int64_t>(readers_.threads, range.size())) {
      helpers.push_back(start_loader_thread<std::jthread>(work));
    }
    work();
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace tutti::io
