#include "io/formats/hdf5/library.h"
#include "runtime/base/text.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/exec/module_loader.h"
#include "trainer/cli/commands.h"
#include "trainer/run/open_device.h"

namespace tutti {
namespace {

void print_gpus() {
  fmt::print("back end: cuda\n");
  try {
    const auto path = default_gpu_module_path();
    const GpuModule& module = load_gpu_module(path);
    fmt::print("  libraries: {}\n", module.library_versions());
    int index = 0;
    for (const GpuInfo& gpu : module.visible_gpus()) {
      fmt::print("  GPU {}: {}; compute capability: {}.{}; memory: {}; UUID: {}\n", index++, gpu.name, gpu.major,
                 gpu.minor, format_bytes(gpu.total_bytes), gpu.uuid);
    }
  } catch (const std::runtime_error& error) {
    fmt::print("  unusable: {}\n", error.what());
  }
}

}  // namespace

void devices(Communicator& communicator, const std::string& mpi_version) {
  const OpenedDevice cpu = open_device(communicator, {});
  on_first_rank(communicator, [&] {
    fmt::print("back end: cpu\n");
    for (const DeviceFact& fact : cpu.facts) {
      if (fact.key != "backend") fmt::print("  {}: {}\n", fact.label, fact.text);
    }
    fmt::print("  memory for a rank: {}\n", format_bytes(cpu.device->memory_budget()));
    fmt::print("  libraries: {}\n", cpu::library_versions());
    for (const std::string& note : cpu.notes) fmt::print("  note: {}\n", note);
    print_gpus();
    fmt::print("other libraries: HDF5 {}, {}\n", io::hdf5::version(), mpi_version);
  });
}

}  // namespace tutti
