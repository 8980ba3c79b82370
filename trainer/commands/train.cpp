#include <unistd.h>

#include <array>
#include <memory>

#include "runtime/base/error.h"
#include "runtime/base/resources.h"
#include "runtime/base/text.h"
#include "runtime/cpu/cpu_device.h"
#include "trainer/commands/commands.h"
#include "trainer/commands/output_folder.h"
#include "trainer/listeners/metrics_listener.h"
#include "trainer/listeners/progress_listener.h"
#include "trainer/listeners/timing_listener.h"
#include "trainer/loop/training_loop.h"
#include "trainer/model/weights.h"

namespace tutti {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Does the work of each rank up to the first iteration, then trains. Whatever can fail on one rank alone runs inside
// together().
class TrainCommand {
 public:
  TrainCommand(Communicator& communicator, RunConfig config, bool overwrite)
      : communicator_(communicator),
        place_(communicator.place()),
        config_(std::move(config)),
        folder_(config_, overwrite),
        placement_(cpu::find_placement(communicator)) {}

  void run() {
    together(communicator_, [&] {
      device_ = cpu::make_device(communicator_, placement_);
      data_ = std::make_unique<RunData>(config_, place_);
      iterations_ = total_iterations(config_, data_->train().order());
      plan(wants_shared_memory(config_, place_) && device_->uses_host_memory());
      if (place_.rank == 0) folder_.check();
    });
    require_same_job();
    build_replica();
    data_->prepare(communicator_, available_memory() / 4);
    on_first_rank(communicator_, [&] { folder_.claim(); });
    train();
  }

 private:
  void plan(bool shared) {
    plan_ = plan_training(config_, *data_, place_, shared);
    check_fits(plan_, device_->memory_budget());
  }

  // Ranks that disagree on these would wait for each other forever.
  void require_same_job() {
    std::string job = config_.resolved_yaml;
    for (const io::Split& split : data_->splits()) {
      job += to_string(concatenate({split.order().samples}, split.fields()[RunData::kInput].sample_shape()));
    }
    const bool same = communicator_.broadcast(job, 0) == job;
    together(communicator_, [&] {
      if (!same)
        reject("the run file or the data's shapes on host {} differ from rank 0's; give all the same", host_name());
    });
  }

  void build_replica() {
    std::byte* shared_memory =
        plan_.layout.shared ? communicator_.share_on_node(Replica::shared_bytes(plan_)) : nullptr;
    together(communicator_, [&] {
      if (plan_.layout.shared && shared_memory == nullptr) {
        placement_.notes.push_back(fmt::format(
            "there is no room for {} in shared memory, so gradients go through MPI_Allreduce, which is slower. Enlarge "
            "/dev/shm (in Docker, with --shm-size)",
            format_bytes(Replica::shared_bytes(plan_))));
        plan(false);
      }
      replica_ = std::make_unique<Replica>(plan_, *device_, shared_memory);
      const auto store = [&](const StateTensor& tensor, const std::vector<double>& values) {
        const bool is_shared = plan_.layout.shared && tensor.place.region == Region::parameters;
        if (!is_shared || place_.rank == 0) replica_->store(tensor, values);
      };
      if (config_.initial_weights) return load_weights(plan_.layout.state, *config_.initial_weights, store);
      draw_weights(plan_.layout.state, config_.seed, store);
    });
  }

  bool shows_bar() {
    if (config_.log.progress != ProgressStyle::automatic) return config_.log.progress == ProgressStyle::bar;
    return communicator_.minimum(place_.rank != 0 || output_reaches_terminal() ? 1 : 0) == 1;
  }

  StartReport announce(const Console& console) const {
    StartReport start{place_, device_->facts(), plan_.bytes[Region::arena], plan_.layout.shared};
    start.facts.insert(start.facts.begin(), {"host", "host", host_name()});
    std::vector<std::string> facts;
    for (const DeviceFact& fact : start.facts) facts.push_back(fact.label + ": " + fact.text);
    console.print(fmt::format("[rank {}] {}", place_.rank, join(facts, "; ")));
    if (place_.rank != 0) return start;

    for (const std::string& note : placement_.notes) console.print("note: " + note);
    const io::BatchOrder& order = data_->train().order();
    console.print(
        fmt::format("training: {} parameters; {} samples; batch size: {}; ranks: {}; {} iterations; output: {}",
                    format_count(plan_.layout.state.parameter_count()), format_count(order.samples), order.batch_size,
                    place_.ranks, format_count(iterations_), config_.output));
    return start;
  }

  void train() {
    Console console(shows_bar());
    std::vector<std::unique_ptr<io::Prefetcher>> loaders;
    std::array<Feed, 2> feeds;
    Listeners listeners;
    together(communicator_, [&] {
      for (io::Split& split : data_->splits()) {
        loaders.push_back(std::make_unique<io::Prefetcher>(split, config_.data.prefetch));
        feeds.at(loaders.size() - 1) = {loaders.back().get(), split.order()};
      }
      listeners.push_back(std::make_unique<MetricsListener>(folder_.metrics_file(place_.rank),
                                                            config_.log.metrics_every, announce(console)));
      listeners.push_back(std::make_unique<TimingListener>(console, place_.rank, config_.log.every));
      if (place_.rank == 0)
        listeners.push_back(std::make_unique<ProgressListener>(console, iterations_, config_.log.every));
    });

    const EndReport end = TrainingLoop(config_, communicator_, *replica_, feeds[0], feeds[1], listeners).run();
    together(communicator_, [&] {
      if (place_.rank == 0) {
        save_weights(plan_.layout.state, folder_.weights_file(),
                     [&](const StateTensor& t) { return replica_->fetch(t); });
      }
      for (const auto& listener : listeners) listener->on_end(end);
    });
  }

  Communicator& communicator_;
  RankPlace place_;
  RunConfig config_;
  OutputFolder folder_;
  cpu::Placement placement_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<RunData> data_;
  std::int64_t iterations_ = 0;
  TrainingPlan plan_;
  std::unique_ptr<Replica> replica_;
};

}  // namespace

void train(Communicator& communicator, const RunArguments& arguments, bool overwrite) {
  RunConfig config;
  together(communicator, [&] { config = read_run_config(arguments.run_file, arguments.overrides); });
  TrainCommand(communicator, std::move(config), overwrite).run();
}

}  // namespace tutti
