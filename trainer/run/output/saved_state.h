#pragma once

#include <vector>

#include "io/checkpoint/checkpoint_file.h"
#include "trainer/compile/saved_tensor.h"
#include "trainer/run/replica.h"

namespace tutti {

// Moves all that the replicas keep from step to step, to and from a checkpoint. Its main file holds whole tensors,
// however the ranks split them, and the mean of those that each rank has its own of. So it suits any rank count and
// back end.
class SavedState {
 public:
  using Bytes = std::vector<std::byte>;

  SavedState(const TrainingPlan& plan, Replica& replica, Communicator& communicator);

  // Collective. Copies to the host what rank 0 needs for write(). With `all`, that includes the sparse tables, and each
  // rank's own state, so that the replicas may go on during the writes.
  void copy(bool all);

  // From the last copy: on rank 0 the main file, and on another rank its own. Fails on NaN or infinity.
  void write(io::CheckpointWriter& file) const;

  // Only rank 0 and `rank` take part, and rank 0 gets that rank's own state, for write_own().
  Bytes fetch_own(int rank);
  void write_own(io::CheckpointWriter& file, int rank, const Bytes& state) const;

  // Collective. Only rank 0 has the file. Without a `rank_folder`, the ranks' own state is in that file or lost.
  void restore(const io::CheckpointReader* file, const std::filesystem::path& rank_folder);

  [[nodiscard]] std::size_t own_bytes() const;
  [[nodiscard]] std::size_t table_bytes() const {
    return plan_.bytes[Region::tables] + plan_.bytes[Region::table_moments] + plan_.bytes[Region::frozen];
  }

 private:
  void gather_moments();
  void merge_own();
  void download_own(Bytes& state);
  void restore_own(const std::vector<SavedTensor>& tensors, const io::CheckpointReader* file,
                   const std::filesystem::path& rank_folder);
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
  std::vector<SavedTensor> own_tensors_;  // those that differ between ranks
  PerRegion<Bytes> copies_;               // on rank 0, with the own tensors merged
  Bytes own_copy_;                        // the own tensors in a row
};

}  // namespace tutti
