#pragma once

#include <memory>

#include "io/files/file.h"
#include "trainer/run/session.h"

namespace tutti {

void save_checkpoint_weights(const ParameterStore& state, const io::CheckpointReader& checkpoint,
                             const std::string& path);

// Writes model.safetensors, on rank 0: the last weights, or under early stopping those of the best validation. With
// a moving average, they are that average.
class FinalWeights {
 public:
  explicit FinalWeights(Session& session) : spec_(session.spec()), session_(session) {}

  // If no checkpoint will hold the best weights, adds a listener that sets them aside.
  void listen(Listeners& listeners);

  // The best checkpoint must be complete by now.
  void write(const io::Progress& end);

 private:
  class BestKeeper;

  void write_present(const std::filesystem::path& path);
  void write_from_checkpoint(std::int64_t iteration);

  const RunSpec& spec_;
  Session& session_;
  std::optional<io::PendingFile> best_;
};

}  // namespace tutti
