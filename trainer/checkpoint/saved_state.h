#pragma once

#include <vector>

#include "io/checkpoint/checkpoint_file.h"
#include "trainer/step/replica.h"

namespace tutti {

// Moves all that a replica keeps from step to step, to and from a checkpoint. At a window's end the replicas are equal,
// except that ranks which share their parameters each hold a part of the moments. A checkpoint holds them whole, so it
// suits any rank count and back end.
class SavedState {
 public:
  SavedState(const RunConfig& config, const TrainingPlan& plan, Replica& replica, Communicator& communicator);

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
  void gather_moments();
  void store(Place place, std::string_view bytes);

  const TrainingPlan& plan_;
  Replica& replica_;
  Communicator& communicator_;
  std::size_t moment_count_;
  std::vector<StateTensor> tensors_;  // named as in the file, and placed as on a rank that shares nothing
  PerRegion<std::vector<std::byte>> copies_;
};

}  // namespace tutti
