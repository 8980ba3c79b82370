// A job whose ranks stall on cue, for tests/integration/test_hangs.py.
//
// usage: tutti_stalling_job TIMEOUT ROLE...    (one role for each rank)

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "runtime/comm/watch.h"
#include "runtime/comm/watched_wait.h"
#include "runtime/mpi/mpi_world.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

constexpr int kIteration = 7;

// Long enough for a heartbeat on a busy machine.
void settle_in(RankPhase phase, Communicator& world) {
  report_phase(phase, kIteration);
  std::this_thread::sleep_for(1500ms);
  world.barrier();
}

void repeat_for_three_timeouts(const std::function<void()>& work) {
  for (AwakeClock clock; clock.seconds() < 3 * collective_timeout(); std::this_thread::sleep_for(50ms)) work();
}

void sleep_for_ever() {
  while (true) pause();
}

void freeze() { std::raise(SIGSTOP); }

void freeze_soon() {
  std::thread([] {
    std::this_thread::sleep_for(200ms);
    freeze();
  }).detach();
}

void write_slowly() {
  std::ofstream file("/dev/null");
  repeat_for_three_timeouts([&] { file << std::string(std::size_t{1} << 20U, 'x'); });
}

void compute_slowly() {
  int iteration = kIteration;
  repeat_for_three_timeouts([&] { report_phase(RankPhase::computing, ++iteration); });
}

struct Role {
  RankPhase phase;
  std::function<void()> before_the_collective;
};

void play(Communicator& world, const std::string& name) {
  const std::map<std::string, Role> roles{
      {"arrive", {RankPhase::computing, [] {}}},
      {"arrive-late", {RankPhase::computing, [] { std::this_thread::sleep_for(700ms); }}},
      {"freeze", {RankPhase::computing, freeze}},
      {"freeze-inside", {RankPhase::validating, freeze_soon}},
      {"block", {RankPhase::waiting_for_batch, sleep_for_ever}},
      {"write", {RankPhase::saving_weights, write_slowly}},
      {"write-then-block", {RankPhase::saving_weights, [] { write_slowly(), sleep_for_ever(); }}},
      {"compute", {RankPhase::computing, compute_slowly}},
      {"wait-elsewhere", {RankPhase::computing, [&] { world.gather_on_node(""); }}},
  };
  const Role& role = roles.at(name);
  settle_in(role.phase, world);
  role.before_the_collective();
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto world = tutti::join_mpi_world();
  tutti::set_collective_timeout(std::stod(arguments.at(0)));
  tutti::play(*world, arguments.at(1 + world->place().rank));
  world->barrier();
}
