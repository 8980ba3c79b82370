#include "trainer/run/open_device.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>

#include "runtime/base/error.h"
#include "runtime/base/resources.h"
#include "runtime/base/text.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/exec/module_loader.h"
#include "trainer/run/gpu_choice.h"

namespace tutti {
namespace {

struct FoundGpus {
  GpuModule* module = nullptr;
  std::vector<GpuInfo> visible;
};

// Without a module if the run is to use the CPU.
FoundGpus find_gpus(Communicator& communicator, const DeviceSpec& spec, OpenedDevice& opened) {
  if (spec.kind == DeviceKind::cpu) return {};
  if (spec.kind == DeviceKind::automatic && !communicator.any(gpu_may_be_present())) return {};
  FoundGpus found;
  try {
    together(communicator, [&] {
      found.module = &load_gpu_module(default_gpu_module_path());
      found.visible = found.module->visible_gpus();
    });
    return found;
  } catch (const JobError& error) {
    if (spec.kind == DeviceKind::cuda) {
      throw JobError(fmt::format("{}: device is 'cuda', but no GPU can be used: {}. Or set device to cpu", spec.where,
                                 error.what()),
                     true);
    }
    opened.why_no_gpu = error.what();
    opened.notes.push_back("device 'auto' chose the CPU although a GPU seems to be present: " + opened.why_no_gpu);
    return {};
  }
}

GpuCandidates own_candidates(const DeviceSpec& spec, const std::vector<GpuInfo>& visible, RankPlace place) {
  if (spec.gpu_ids.empty()) {
    GpuCandidates all(visible.size());
    std::ranges::transform(visible, all.begin(), &GpuInfo::uuid);
    return all;
  }
  if (std::ssize(spec.gpu_ids) < place.local_ranks) {
    reject("{}: gpu.ids lists {} GPUs, but {} runs {} ranks. Give one for each rank of a node", spec.gpu_ids_where,
           spec.gpu_ids.size(), host_name(), place.local_ranks);
  }
  const std::int64_t id = spec.gpu_ids[place.local_rank];
  if (id >= std::ssize(visible)) {
    reject(
        "{}: gpu.ids asks for GPU {}, but this rank sees {}, numbered from 0. Check CUDA_VISIBLE_DEVICES, or remove "
        "gpu.ids",
        spec.gpu_ids_where, id, visible.size());
  }
  return {visible[id].uuid};
}

GpuAssignment assign_gpu(Communicator& communicator, const DeviceSpec& spec, const std::vector<GpuInfo>& visible,
                         std::vector<std::string>& notes) {
  const RankPlace place = communicator.place();
  GpuCandidates own;
  together(communicator, [&] { own = own_candidates(spec, visible, place); });
  std::vector<GpuCandidates> all;
  for (const std::string& text : communicator.gather_on_node(join(own, "\n"))) {
    std::istringstream lines(text);
    all.emplace_back();
    for (std::string uuid; std::getline(lines, uuid);) all.back().push_back(uuid);
  }
  const std::vector<std::string> chosen = choose_gpus(all);
  const std::string& uuid = chosen[place.local_rank];

  GpuAssignment assignment;
  assignment.index = static_cast<int>(std::ranges::find(visible, uuid, &GpuInfo::uuid) - visible.begin());
  assignment.ranks_on_gpu = static_cast<int>(std::ranges::count(chosen, uuid));
  const std::int64_t most_on_a_gpu = communicator.maximum(assignment.ranks_on_gpu);
  assignment.use_nccl = spec.nccl.value_or(most_on_a_gpu == 1);
  together(communicator, [&] {
    // With a host id of its own for each rank, NCCL takes the ranks for separate nodes.
    if (assignment.use_nccl && assignment.ranks_on_gpu > 1 && std::getenv("NCCL_HOSTID") == nullptr) {
      reject(
          "gpu.collectives is 'nccl', but {} ranks share a GPU, which NCCL refuses. Start one rank a GPU, or use auto",
          assignment.ranks_on_gpu);
    }
  });
  if (most_on_a_gpu > 1) {
    notes.push_back(fmt::format("{} ranks share a GPU{}. One rank a GPU is faster", most_on_a_gpu,
                                assignment.use_nccl ? "" : ", so all reduce through MPI and pinned memory, not NCCL"));
  }
  return assignment;
}

}  // namespace

OpenedDevice open_device(Communicator& communicator, const DeviceSpec& spec) {
  const cpu::Placement placement = cpu::find_placement(communicator);
  OpenedDevice opened;
  if (const FoundGpus gpus = find_gpus(communicator, spec, opened); gpus.module != nullptr) {
    const GpuAssignment assignment = assign_gpu(communicator, spec, gpus.visible, opened.notes);
    opened.device = gpus.module->open(communicator, assignment, spec.gpu);
    opened.facts = opened.device->facts();
    opened.gpu = gpus.visible[assignment.index];
    opened.visible_gpus = static_cast<int>(gpus.visible.size());
    opened.facts.push_back({"cores", "cores", placement.cpus});
  } else {
    together(communicator, [&] { opened.device = cpu::make_device(communicator, placement); });
    opened.facts = opened.device->facts();
    opened.notes.insert(opened.notes.end(), placement.notes.begin(), placement.notes.end());
  }
  opened.facts.insert(opened.facts.begin(), {"host", "host", host_name()});
  return opened;
}

std::string describe(const std::vector<DeviceFact>& facts) {
  std::vector<std::string> entries;
  entries.reserve(facts.size());
  for (const DeviceFact& fact : facts) entries.push_back(fact.label + ": " + fact.text);
  return join(entries, "; ");
}

}  // namespace tutti
