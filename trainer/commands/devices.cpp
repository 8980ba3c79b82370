#include "io/hdf5/library.h"
#include "runtime/base/text.h"
#include "runtime/cpu/cpu_device.h"
#include "trainer/commands/commands.h"

namespace tutti {

void devices(Communicator& communicator, const std::string& mpi_version) {
  const cpu::Placement placement = cpu::find_placement(communicator);
  on_first_rank(communicator, [&] {
    const auto device = cpu::make_device(communicator, placement);
    for (const DeviceFact& fact : device->facts()) {
      fmt::print("{}{}: {}\n", fact.key == "backend" ? "" : "  ", fact.label, fact.text);
    }
    fmt::print("  memory for a rank: {}\n", format_bytes(device->memory_budget()));
    for (const std::string& note : placement.notes) fmt::print("  note: {}\n", note);
    fmt::print("back end: cuda\n  unusable: this build of Tutti has no GPU back end\n");
    fmt::print("libraries: {}, HDF5 {}, {}\n", cpu::library_versions(), io::hdf5::version(), mpi_version);
  });
}

}  // namespace tutti
