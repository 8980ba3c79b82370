#pragma once

#include <vector>

#include "io/checkpoint/checkpoint_file.h"
#include "trainer/compile/saved_tensor.h"
#include "trainer/run/replica.h"

namespace tutti {

// Moves all that the replicas keep from step to step, to and from a checkpoint. It holds whole tensors, however the
// ranks split them, so it suits any rank count and back end.
class SavedState {
 public:
  // Collective.
  SavedState(const TrainingPlan& plan, Replica& replica, Communicator& communicator);

  // Collective. Rank 0 copies the state to the host, with the sparse tables if `with_tables`.
  void copy(bool with_tables);

  // On rank 0, from the last copy. If that has the tables, the replica may go on meanwhile. Fails on NaN or infinity.
  void write(io::CheckpointWriter& file) const;

  // Collective. Only rank 0 has the file.
  void restore(const io::CheckpointReader* file);

  [[nodiscard]] std::size_t table_bytes() const {
    return plan_.bytes[Region::tables] + plan_.bytes[Region::table_moments] + plan_.bytes[Region::frozen];
  }

 private:
  using Bytes = std::vector<std::byte>;

  void gather_moments();
  void gather_own_tensors();
  void write_own(io::CheckpointWriter& file, const SavedTensor& tensor) const;
  void restore_for_each_rank(const io::CheckpointReader* file, const SavedTensor& tensor);
  void restore_for_all(const io::CheckpointReader* file, const SavedTensor& tensor);
  void store(Place place, std::span<const std::byte> bytes);
  void pass(std::span<std::byte> bytes, int from, int to);
  bool holds_on_first_rank(const std::function<bool()>& condition);

  const TrainingPlan& plan_;
  const ReplicaLayout& layout_;
  Replica& replica_;
  Communicator& communicator_;
  std::size_t moment_count_;
  std::vector<SavedTensor> tensors_;
  PerRegion<Bytes> copies_;
  std::map<std::string, std::vector<Bytes>> own_copies_;  // by name, and then by rank
};

}  // namespace tutti
