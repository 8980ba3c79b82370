// One training step of a job under SimGrid's SMPI: the program's own plan and transport, with a profile's times in
// place of the kernels. simulate.py starts it.
//
// Arguments: RUN.yaml OPS.json SPEED-UP RANKS-PER-NODE ADDED-BYTES-PER-SECOND

#include <fstream>
#include <nlohmann/json.hpp>

#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/mpi/mpi_transport.h"
#include "tests/scale/simulated_rank.h"
#include "trainer/compile/training_plan.h"
#include "trainer/run/resolve.h"

namespace tutti::simulation {
namespace {

// What the transport asks of a job.
class World : public SoloCommunicator, public WaitWatcher {
 public:
  World(RankPlace place, std::byte* memory) : place_(place), memory_(memory) {}

  [[nodiscard]] RankPlace place() const override { return place_; }
  std::int64_t minimum(std::int64_t value) override {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
    return value;
  }
  std::byte* share_on_node(std::size_t /*bytes*/) override { return memory_; }
  void begin_wait() noexcept override {}
  void end_wait() noexcept override {}

 private:
  RankPlace place_;
  std::byte* memory_;
};

struct Action {
  double compute = 0;  // that comes first
  std::optional<Transfer> transfer;
  bool in_background = false;
};

struct Step {
  std::vector<Action> actions;
  std::size_t bytes = 0;  // that the transfers reach
  bool by_nodes = false;
};

Step plan_step(const std::string& run_file, const std::string& profile_file, double speed_up, RankPlace place) {
  const auto spec = std::make_shared<const RunSpec>(read_run_spec(run_file, {}));
  RunData data(*spec, survey_data(spec->data), {});
  const ResolvedRun alone = resolve_run(spec, data, {});
  const TrainingPlan plan(
      alone.moved_to({place, cpu::kTraits, wants_shared_memory(*spec, place)}, alone.local_batch()));
  const Graph& graph = plan.first_graph();

  // A row of the profile is all nodes of an op and a layer. Those before and after the model have no layer.
  const auto key = [](const std::string& layer, std::string_view op) {
    return fmt::format("{} {}", layer == "(input)" || layer == "(loss)" ? "" : layer, op);
  };
  const auto profile = nlohmann::json::parse(std::ifstream(profile_file));
  std::map<std::string, double> seconds;
  for (const auto& row : profile.at("ops")) {
    seconds[key(row.at("layer"), row.at("op").get<std::string>())] +=
        row.at("total_ms").get<double>() / profile.at("iterations").get<double>() / 1000 / speed_up;
  }
  std::map<std::string, int> nodes;
  for (const Node& node : graph.nodes()) ++nodes[key(node.layer, node.op->name())];

  Step step{{Action{}}, place.local_ranks * kStagedBytes, spec->sync.shared_memory};
  for (const Node& node : graph.nodes()) {
    Action& action = step.actions.back();
    if (!node.op->effects().collective) {
      const std::string own = key(node.layer, node.op->name());
      action.compute += seconds[own] / nodes[own];
    } else if (!node.outputs.empty()) {
      const auto* in_place = node.as<ops::InPlaceCollective>();
      const Transfer& transfer = action.transfer.emplace(transfer_of(graph, node));
      action.in_background = in_place != nullptr && in_place->in_background;
      step.bytes = std::max(step.bytes, transfer.bytes() + place.local_ranks * transfer.stride);
      step.actions.emplace_back();
    }
  }
  return step;
}

void simulate(const std::vector<std::string>& arguments) {
  RankPlace place;
  MPI_Comm_rank(MPI_COMM_WORLD, &place.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &place.ranks);
  place.local_ranks = std::stoi(arguments.at(4));
  place.nodes = place.ranks / place.local_ranks;
  add_rate = std::stod(arguments.at(5));
  // All ranks live in one process, and the first to come plans for all.
  static const Step step = plan_step(arguments.at(1), arguments.at(2), std::stod(arguments.at(3)),
                                     {0, place.ranks, 0, place.local_ranks, 0, place.nodes});
  static auto* const memory = static_cast<std::byte*>(SMPI_SHARED_MALLOC(step.bytes));  // which is never copied
  place.local_rank = place.rank % place.local_ranks;
  place.node = place.rank / place.local_ranks;

  World world(place, memory);
  const auto transport = std::make_unique<MpiTransport>(world, world, true);
  transport->open(step.by_nodes);
  const auto nanoseconds = [] { return std::llround(1e9 * MPI_Wtime()); };
  const std::int64_t start = world.maximum(nanoseconds()) + 1'000'000'000;
  own_rank().time = 1e-9 * static_cast<double>(start);
  catch_up();

  world.minimum(0);  // the ranks agree to go on
  catch_up();
  double compute = 0;
  for (const Action& action : step.actions) {
    compute += action.compute;
    own_rank().time += action.compute;
    if (!action.transfer) continue;
    Transfer transfer = *action.transfer;
    transfer.values = memory;
    action.in_background ? transport->start(transfer) : transport->run(transfer);
  }
  transport->finish();
  catch_up();

  const std::int64_t end = world.maximum(nanoseconds());
  if (place.rank != 0) return;
  const nlohmann::json result{{"compute_ms", 1000 * compute},
                              {"iteration_ms", 1e-6 * static_cast<double>(end - start)},
                              {"messages", own_rank().messages},
                              {"sent_bytes", transport->traffic().sent_bytes}};
  fmt::print("{}\n", result.dump());
}

}  // namespace
}  // namespace tutti::simulation

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    tutti::simulation::simulate({argv, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "simulation: error: %s\n", error.what());
    std::_Exit(EXIT_FAILURE);
  }
  MPI_Finalize();
}
