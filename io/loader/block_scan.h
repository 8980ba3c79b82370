#pragma once

#include <functional>
#include <vector>

#include "io/loader/sample_stream.h"

namespace tutti::io {

// One pass over a split's samples of a field, block by block, in file order.
class BlockScan {
 public:
  // Holds at most `bytes` in up to `threads` threads, if one thread can do with that.
  BlockScan(const Field& field, Subset subset, int threads, std::size_t bytes);

  // They depend on the files alone.
  [[nodiscard]] std::int64_t blocks() const { return std::ssize(blocks_) - 1; }

  [[nodiscard]] std::int64_t first_sample_of(std::int64_t block) const {
    return subset_.samples_before(blocks_[block]);
  }

  // The rows' slots are their samples.
  using Visit = std::function<void(std::int64_t task, FieldReader& reader, std::span<const WantedRow> rows)>;

  // Cuts the blocks into `tasks` shares and runs those in `range`, each on one thread and in order. Throws the error
  // of the earliest that fails.
  void run(Range range, std::int64_t tasks, const Visit& visit) const;

 private:
  const Field& field_;
  Subset subset_;
  std::vector<std::int64_t> blocks_;
  ReaderSize readers_;
};

// What one thread holds to read `rows` at once of each field.
std::size_t reader_bytes(const std::vector<const Field*>& fields, std::int64_t rows);

// As many threads as `bytes` allow, and if not even one, shorter reads.
ReaderSize fit_readers(const std::vector<const Field*>& fields, ReaderSize wanted, std::size_t bytes);

}  // namespace tutti::io
