#pragma once

#include <vector>

#include "io/loader/load_settings.h"
#include "io/loader/piece_plan.h"
#include "io/samples/batch_order.h"
#include "io/samples/field.h"
#include "runtime/comm/communicator.h"

namespace tutti::io {

struct LoaderRoom {
  std::size_t bytes;
  int threads = 1;
};

// Less, if this process's address space is limited (ulimit -v). Others will still take `promised` bytes of it.
LoaderRoom fit_address_space(LoaderRoom wanted, std::size_t promised = 0);

// How many of the wanted batches the address space has room for, and at least one.
std::size_t fit_prefetch(const std::vector<Field>& fields, std::int64_t batch_samples, std::size_t wanted);

// Collective. How many times a node's window the job can hold, going by the node with the largest part of a batch. 1
// for ranks that do not talk to each other, since they must all choose alike.
double nodes_of_room(const BatchOrder& order, Communicator& communicator);

// How a split divides a node's memory budget.
struct MemoryPlan {
  MemoryPlan(const std::vector<Field>& fields, std::int64_t samples, std::size_t budget);

  const Field* widest;       // whose chunks the blocks follow
  std::int64_t block_rows;   // at least a chunk
  std::size_t reader_bytes;  // for all threads to read and decode in
  std::vector<bool> cached;  // for each field
  std::size_t cache_bytes = 0;
  std::size_t stream_bytes = 0;     // what is left for the fields that are not
  std::size_t slot_bytes = 0;       // one sample of those; 0 if there is none
  std::optional<PiecePlan> pieces;  // if they are cut from regions

  // Fills in the settings that are not given. They ignore the ranks, unless those would then read much of the data
  // twice.
  [[nodiscard]] ShuffleSettings choose_shuffle(const ShuffleSettings& given, const BatchOrder& order,
                                               double nodes) const;

  // How many blocks a window mixes.
  [[nodiscard]] std::int64_t window_blocks(const ShuffleSettings& shuffle, const BatchOrder& order) const;

 private:
  [[nodiscard]] double draws_in_block(std::int64_t rows, const BatchOrder& order) const;
  [[nodiscard]] std::int64_t slots_in(std::size_t bytes) const;
  void choose_for_pieces(const PiecePlan& plan, ShuffleSettings& given, const BatchOrder& order, double nodes) const;
  [[nodiscard]] ShuffleSettings with_window(ShuffleSettings given, const BatchOrder& order, double nodes) const;
  [[nodiscard]] double share_read_again(const ShuffleSettings& shuffle, const BatchOrder& order) const;
};

}  // namespace tutti::io
