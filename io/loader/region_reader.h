#pragma once

#include <deque>
#include <functional>

#include "io/loader/piece_cache.h"
#include "io/samples/field.h"

namespace tutti::io {

// Puts samples together from their regions. Each thread needs its own, and one serves all fields.
class RegionReader {
 public:
  RegionReader(const std::vector<const Field*>& fields, std::shared_ptr<PieceCache> cache);

  // The memory that one holds, without the cache.
  static std::size_t bytes_for(const std::vector<const Field*>& fields);

  // Unpacked and dense, without any padding, until the next call. The patch is ignored if the field has none.
  StoredSample read(const Field& field, std::int64_t row, const Patch& patch);

  // The same, but still as stored if all its values have one type and packing. That is quicker to convert.
  StoredSample gather(const Field& field, std::int64_t row, const Patch& patch);

  // Calls visit for each run of the sample's values as they are stored.
  void for_each_stored_run(const Field& field, std::int64_t row, const Patch& patch,
                           const std::function<void(const StoredSample&)>& visit);

  ReadCost take_cost();

 private:
  // What is kept for a field from sample to sample.
  struct State {
    const Field* field;
    std::size_t first_reader;
    std::vector<SampleCut::Frame> frames;  // that `cut` is for
    std::optional<SampleCut> cut;
    struct Pieces {
      const Part* part = nullptr;
      Shape shape;
      std::uint64_t key = 0;
    };
    std::vector<Pieces> pieces;  // for each variable, of the last part
  };

  State& state_of(const Field& field);
  // Gives the number of values.
  std::int64_t list_regions(State& state, std::int64_t row, const Patch& patch);
  const SampleCut& cut_for(State& state, std::int64_t frame);
  std::int64_t ragged_length(State& state, std::size_t variable, std::size_t part, std::int64_t frame);
  const State::Pieces& pieces_of(State& state, std::size_t variable, std::size_t part);
  // The record at a place in the dataset, or null if it would have to wait and `waits` not. Sets box_ to its piece.
  const std::byte* locate(State& state, std::size_t variable, std::size_t part, const Coordinates& place, bool waits);
  template <class Visit>
  bool visit_piece(State& state, const Region& region, const Coordinates& done, bool waits, Visit& visit);
  template <class Visit>
  void for_each_run(State& state, const Region& region, Visit visit);

  std::shared_ptr<PieceCache> cache_;
  std::vector<State> states_;
  std::deque<ArrayReader> readers_;
  std::vector<Region> regions_;
  std::vector<Coordinates> put_off_;  // a region's pieces that other threads were loading
  std::vector<SampleCut::Frame> frames_;
  std::shared_ptr<const Piece> piece_;  // the last one
  PieceCache::Key piece_key_{};
  Box box_;
  Scratch values_;
  Walk gathered_;
};

}  // namespace tutti::io
