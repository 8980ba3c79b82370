#pragma once

#include <memory>
#include <string>
#include <vector>

#include "trainer/compile/memory_check.h"
#include "trainer/run/listeners/listener.h"
#include "trainer/run/replica.h"
#include "trainer/run/run_data.h"
#include "trainer/run/training_loop.h"

namespace tutti {

// What a session takes over from an earlier job.
struct Resumption {
  io::Progress progress;
  std::optional<std::int64_t> batch_size;  // of all ranks, which may now be more or fewer
};

// One rank's part in a run, from its spec to its trained weights. It prints and writes nothing. The command line, the
// library, the doctor and the self-test all train through it. All but the accessors are collective, and fail on all
// ranks or on none.
class Session {
 public:
  // Plans the run, which happens again only if measuring changes how bytes are normalised, if shared memory turns out
  // to be too small, or for `every: auto`. Checks all that can be checked without reading values or allocating. It
  // looks for the files of whatever `sources` lacks.
  Session(RunSpec spec, Communicator& communicator, Device& device, DataSources sources = {},
          const Resumption& resumed = {});

  // Settles what the spec leaves to the values. That may read all the data, so mistakes show before it.
  void measure_data();

  // Compiles and allocates, caches the data, and sets the initial weights unless the run is resumed.
  void prepare();

  // Once steps have been tried out for `every: auto`: a new plan and replica over the same data.
  void set_sync_period(std::int64_t every);

  EndReport train(const Listeners& listeners, const TrainingHooks& hooks = {});

  [[nodiscard]] const RunSpec& spec() const { return *spec_; }
  [[nodiscard]] const RunData& data() const { return *data_; }
  [[nodiscard]] const TrainingPlan& plan() const { return *plan_; }
  [[nodiscard]] const ResolvedRun& resolved() const { return plan_->run; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  [[nodiscard]] double caching_seconds() const { return caching_seconds_; }
  // Of the node's, after prepare(): what neither the plan nor the loader may come to need.
  [[nodiscard]] std::size_t spare_memory() const { return spare_memory_; }
  RunData& data() { return *data_; }
  Replica& replica() { return *replica_; }
  Device& device() { return device_; }
  // Whether large sums are first taken within each node.
  [[nodiscard]] bool sums_by_nodes() const { return sums_by_nodes_; }

 private:
  void make_plan(ResolvedRun run);
  void share_memory();
  void make_replica();
  std::size_t give_loader_room();
  void set_initial_weights();
  void set_random_sync_state();

  std::shared_ptr<const RunSpec> spec_;
  Communicator& communicator_;
  Device& device_;

  MemoryBudget budget_;
  std::size_t spare_memory_ = 0;
  std::unique_ptr<RunData> data_;
  std::unique_ptr<const TrainingPlan> plan_;
  bool sums_by_nodes_ = false;
  std::byte* shared_memory_ = nullptr;
  std::unique_ptr<Replica> replica_;
  std::vector<std::string> notes_;
  double caching_seconds_ = 0;
};

}  // namespace tutti
