#include "runtime/cpu/placement.h"

#include <hwloc.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/resources.h"

namespace tutti::cpu {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;
using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

Bitmap empty_bitmap() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

Topology load_topology() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) fail("hwloc cannot start");
  Topology topology(handle, hwloc_topology_destroy);
  // Ranks may sit in different control groups, and must still number the cores alike.
  hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (hwloc_topology_load(handle) != 0) fail("hwloc cannot read this machine's cores");
  return topology;
}

// None unless OpenMP binds its threads.
std::vector<int> cpus_of_places() {
  std::vector<int> cpus;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    const std::size_t first = cpus.size();
    cpus.resize(first + static_cast<std::size_t>(omp_get_place_num_procs(place)));
    omp_get_place_proc_ids(place, cpus.data() + first);
  }
  return cpus;
}

std::string own_cpus(hwloc_topology_t topology) {
  const Bitmap mask = empty_bitmap();
  if (hwloc_get_cpubind(topology, mask.get(), HWLOC_CPUBIND_THREAD) != 0) {
    hwloc_bitmap_copy(mask.get(), hwloc_topology_get_allowed_cpuset(topology));
  }
  // Under OMP_PROC_BIND, this thread has already been narrowed to the first of the places.
  for (const int cpu : cpus_of_places()) hwloc_bitmap_set(mask.get(), static_cast<unsigned>(cpu));
  std::string text(static_cast<std::size_t>(hwloc_bitmap_list_snprintf(nullptr, 0, mask.get())), ' ');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, mask.get());
  return text;
}

Cores cores_in(hwloc_topology_t topology, hwloc_const_bitmap_t cpus) {
  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  Cores cores;
  for (unsigned index = 0; index < hwloc_get_nbobjs_by_depth(topology, depth); ++index) {
    if (hwloc_bitmap_intersects(hwloc_get_obj_by_depth(topology, depth, index)->cpuset, cpus) != 0) {
      cores.push_back(static_cast<int>(index));
    }
  }
  return cores;
}

std::optional<int> requested_threads() {
  constexpr long kMostThreads = 4096;
  const char* text = std::getenv("OMP_NUM_THREADS");
  if (text == nullptr || *text == '\0') return std::nullopt;
  char* end = nullptr;
  const long count = std::strtol(text, &end, 10);
  if (count < 1 || count > kMostThreads || (*end != '\0' && *end != ',')) {
    reject("OMP_NUM_THREADS is '{}'; use a whole number from 1 to {}, or unset it", text, kMostThreads);
  }
  return static_cast<int>(count);
}

}  // namespace

int fair_threads(const NodeCores& node, int local_rank) {
  double share = 0;
  for (const int core : node.of_rank.at(static_cast<std::size_t>(local_rank))) {
    const auto has_core = [&](const Cores& cores) { return std::ranges::binary_search(cores, core); };
    share += 1.0 / static_cast<double>(std::ranges::count_if(node.of_rank, has_core));
  }
  if (node.quota) share = std::min(share, *node.quota / static_cast<double>(node.of_rank.size()));
  return std::max(1, static_cast<int>(share + 1e-6));
}

std::vector<std::string> placement_notes(const NodeCores& node, int threads) {
  std::set<int> bound;
  for (const Cores& cores : node.of_rank) bound.insert(cores.begin(), cores.end());
  const auto used = static_cast<int>(bound.size());
  const int usable = node.quota ? std::min(node.allowed, static_cast<int>(std::ceil(*node.quota))) : node.allowed;
  std::vector<std::string> notes;
  if (used < usable) {
    notes.push_back(fmt::format(
        "this node's ranks are bound to {} of its {} cores. To use the rest, start with launch/tutti-mpirun, or give "
        "mpirun --bind-to none or --map-by socket:PE=n",
        used, usable));
  }
  if (threads > used) {
    notes.push_back(
        fmt::format("this node runs {} threads on {} core{}, so they take turns. Start fewer ranks, lower "
                    "OMP_NUM_THREADS, or bind each rank to more cores",
                    threads, used, used == 1 ? "" : "s"));
  }
  return notes;
}

void give_new_threads_all_places() {
  const std::vector<int> cpus = cpus_of_places();
  if (cpus.empty()) return;
  std::vector<cpu_set_t> mask(static_cast<std::size_t>(std::ranges::max(cpus) / CPU_SETSIZE) + 1);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, bytes, mask.data());
  pthread_attr_t attributes;
  if (pthread_getattr_default_np(&attributes) != 0) return;
  const std::unique_ptr<pthread_attr_t, int (*)(pthread_attr_t*)> owner(&attributes, pthread_attr_destroy);
  pthread_attr_setaffinity_np(&attributes, bytes, mask.data());
  pthread_setattr_default_np(&attributes);
}

Placement find_placement(Communicator& communicator) {
  Topology topology(nullptr, hwloc_topology_destroy);
  std::optional<int> requested;
  together(communicator, [&] {
    requested = requested_threads();
    topology = load_topology();
  });

  Placement placement;
  placement.cpus = own_cpus(topology.get());
  NodeCores node;
  node.allowed = static_cast<int>(cores_in(topology.get(), hwloc_topology_get_allowed_cpuset(topology.get())).size());
  node.quota = cpu_quota();
  for (const std::string& cpus : communicator.gather_on_node(placement.cpus)) {
    const Bitmap mask = empty_bitmap();
    hwloc_bitmap_list_sscanf(mask.get(), cpus.c_str());
    node.of_rank.push_back(cores_in(topology.get(), mask.get()));
  }
  placement.threads = requested.value_or(fair_threads(node, communicator.place().local_rank));

  int node_threads = 0;
  for (const std::string& count : communicator.gather_on_node(std::to_string(placement.threads))) {
    node_threads += std::stoi(count);
  }
  placement.notes = placement_notes(node, node_threads);
  return placement;
}

}  // namespace tutti::cpu
