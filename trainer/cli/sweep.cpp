#include "trainer/spec/sweep.h"

#include "io/checkpoint/run_files.h"
#include "io/files/file.h"
#include "io/files/lookup.h"
#include "io/files/unicode.h"
#include "runtime/base/error.h"
#include "trainer/cli/commands.h"

namespace tutti {
namespace {

// Where launch/slurm/tutti-srun looks for it.
std::filesystem::path task_file(const Sweep& sweep, std::size_t index) {
  return sweep.folder / fmt::format("{}.yaml", index);
}

// Queued tasks may still have to read what is there, so a sweep can only grow.
void require_room(const Sweep& sweep) {
  if (io::is_there(record_file(sweep.folder))) {
    reject("'{}' holds a single run. Give the sweep another folder with --set output=FOLDER",
           io::printable(sweep.folder.string()));
  }
  for (std::size_t index = 0; index < sweep.runs.size(); ++index) {
    const std::filesystem::path path = task_file(sweep, index);
    if (io::is_there(path) && io::text_of(path) != sweep.runs[index].run_file) {
      reject("'{}' is of another sweep. Give this one another folder with --set output=FOLDER",
             io::printable(path.string()));
    }
  }
}

void write_tasks(const Sweep& sweep) {
  require_room(sweep);
  io::create_folder(sweep.folder);
  for (std::size_t index = 0; index < sweep.runs.size(); ++index) {
    io::write_whole_file(task_file(sweep, index), sweep.runs[index].run_file);
    fmt::print("{} trains into {}\n", io::printable(task_file(sweep, index).string()),
               io::printable(sweep.runs[index].output.string()));
  }
  fmt::print(
      "\nFrom this directory, submit them with cpu.sbatch or gpu.sbatch, and then compare them:\n"
      "  sbatch --array=0-{0} launch/slurm/cpu.sbatch {1}\n  tutti report {1}/*/\n",
      sweep.runs.size() - 1, io::printable(io::shell_word(sweep.folder.string())));
}

}  // namespace

void write_sweep(Communicator& communicator, const RunArguments& arguments,
                 const std::vector<std::string>& variations) {
  on_first_rank(communicator, [&] { write_tasks(plan_sweep(arguments.run_file, arguments.overrides, variations)); });
}

}  // namespace tutti
