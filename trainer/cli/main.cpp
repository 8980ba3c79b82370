#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <functional>
#include <memory>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/comm/solo_communicator.h"
#include "runtime/mpi/mpi_world.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/doctor.h"
#include "trainer/cli/export.h"
#include "trainer/cli/help_queries.h"
#include "trainer/cli/import_flags.h"
#include "trainer/cli/inference_flags.h"
#include "trainer/cli/report.h"
#include "trainer/cli/scaling.h"
#include "trainer/diagnostics/profile/roofline.h"
#include "trainer/run/listeners/console.h"
#include "trainer/spec/profile_spec.h"

namespace tutti {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;
constexpr int kInterrupted = 75;

using Command = std::function<void()>;

void add_set_option(CLI::App& command, RunArguments& arguments, const std::string& help) {
  command.add_option("--set", arguments.overrides, help)->type_name("KEY=VALUE")->allow_extra_args(false);
}

void add_run_arguments(CLI::App& command, RunArguments& arguments) {
  command.add_option("run_file", arguments.run_file, "The YAML run file")->required();
  add_set_option(command, arguments, "Change a key of the run file, as in optimizer.lr=0.01");
}

Command parse_command_line(Communicator& communicator, int argc, char** argv, Outcome& outcome) {
  CLI::App app("Tutti trains neural networks on HDF5 data, in parallel over MPI ranks.", "tutti");
  app.set_version_flag("--version", "tutti " TUTTI_VERSION);
  app.require_subcommand(0, 1);
  app.footer("Example: mpirun -n 4 tutti train run.yaml --set optimizer.lr=0.01");

  RunArguments run;
  bool overwrite = false;
  bool resume = false;
  std::optional<int> ranks;

  CLI::App* train_command = app.add_subcommand("train", "Train the model of a run file");
  add_run_arguments(*train_command, run);
  CLI::Option* overwrite_flag =
      train_command->add_flag("--overwrite", overwrite, "Replace a run that is in the output folder");
  train_command->add_flag("--resume", resume, "Go on with that run under changes that alter its result")
      ->excludes(overwrite_flag);
  train_command->add_flag_callback(
      "--profile", [&run] { run.overrides.emplace_back(kProfileOverride); }, "Time each op, and write a trace");

  CLI::App* summary_command = app.add_subcommand("summary", "Show layers, shapes, FLOPs and planned memory");
  add_run_arguments(*summary_command, run);
  summary_command->add_option("--ranks", ranks, "Plan for this many ranks")->check(CLI::Range(1, 1 << 20));
  std::string gpu;
  summary_command->add_option("--gpu", gpu, "Estimate a step on this GPU")
      ->transform(CLI::IsMember(known_gpus(), CLI::ignore_case));

  ScalingOptions cluster;
  CLI::App* scaling_command = app.add_subcommand("scaling", "Predict a run file's efficiency on 2 to 1,024 ranks");
  add_run_arguments(*scaling_command, run);
  scaling_command->add_option("--bandwidth", cluster.gigabits, "Of a node's link, in Gbit/s")
      ->check(CLI::Range(1e-6, 1e6));
  scaling_command->add_option("--latency", cluster.microseconds, "Between nodes, in microseconds")
      ->check(CLI::Range(0.0, 1e9));
  scaling_command->add_option("--ranks-per-node", cluster.ranks_per_node, "Ranks that share a link")
      ->check(CLI::Range(1, 1024));
  scaling_command->add_flag("--json", cluster.json, "Print JSON");
  InferenceFlags inference_flags(app);
  DoctorOptions doctor;
  CLI::App* doctor_command = app.add_subcommand("doctor", "Find out why a run is slow, in a short trial");
  add_run_arguments(*doctor_command, run);
  doctor_command->add_flag("--json", doctor.as_json, "Print the findings as JSON, and nothing else");
  doctor_command->add_option("--seconds", doctor.seconds, "About how long the trial takes (default: 10)")
      ->check(CLI::Range(0.01, 86400.0));

  CLI::App* devices_command = app.add_subcommand("devices", "List the back ends, libraries and cores found");

  std::string device = "auto";
  CLI::App* selftest_command =
      app.add_subcommand("selftest", "Compare every op, and training, with the CPU's plain code");
  selftest_command->add_option("--device", device, "The device to test")->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  add_set_option(*selftest_command, run, "Set a GPU option, as in gpu.tf32=true");

  ImportFlags import_flags(*app.add_subcommand("import", "Convert data to HDF5"));

  ExportArguments exported;
  CLI::App* export_command = app.add_subcommand("export", "Write a trained model for use elsewhere");
  export_command->add_option("output_dir", exported.folder, "The run's output folder")->required();
  export_command->add_option("--onnx", exported.onnx_file, "The ONNX file to write")->type_name("FILE")->required();
  export_command->add_option("--checkpoint", exported.checkpoint, "Use best, latest or this checkpoint's weights")
      ->type_name("FILE");
  export_command->add_flag("--overwrite", exported.overwrite, "Replace the ONNX file if it exists");

  std::string file;
  CLI::App* inspect_command = app.add_subcommand("inspect", "Show what an HDF5 file holds, and a data: section for it");
  inspect_command->add_option("file", file, "The HDF5 file")->required();

  ReportArguments page;
  CLI::App* report_command = app.add_subcommand("report", "Write a web page on a finished or running job");
  report_command->add_option("output", page.output, "The run's output folder")->required();
  report_command->add_option("--out", page.out, "The page (default: OUTPUT/report.html)")->type_name("FILE.html");
  report_command->add_flag("!--no-evaluate", page.evaluates, "Do not score the validation set for a confusion matrix");

  if (is_help_query(argc, argv)) {
    answer_help_query(app, argc, argv);
    return [] {};
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    if (communicator.place().rank == 0) app.exit(help_or_version);
    return [] {};
  } catch (const CLI::ParseError& error) {
    std::string words = "tutti";
    for (const CLI::App* level = &app; !level->get_subcommands().empty(); words += " " + level->get_name()) {
      level = level->get_subcommands()[0];
    }
    reject("{}. See {} --help", error.what(), words);
  }
  if (train_command->parsed()) {
    return [=, &communicator, &outcome] { outcome = train(communicator, run, earlier_run(overwrite, resume)); };
  }
  if (summary_command->parsed()) return [=, &communicator] { summary(communicator, run, ranks, gpu); };
  if (scaling_command->parsed()) return [=, &communicator] { scaling(communicator, run, cluster); };
  if (inference_flags.parsed()) return inference_flags.command(communicator);
  if (doctor_command->parsed()) return [=, &communicator] { run_doctor(communicator, run, doctor); };
  if (devices_command->parsed()) return [&communicator] { devices(communicator, mpi_version()); };
  if (selftest_command->parsed()) return [=, &communicator] { selftest(communicator, device, run.overrides); };
  if (export_command->parsed()) return [=, &communicator] { export_model(communicator, exported); };
  if (inspect_command->parsed()) return [=, &communicator] { inspect(communicator, file); };
  if (report_command->parsed()) return [=, &communicator] { write_report(communicator, page); };
  if (import_flags.parsed()) {
    return [arguments = import_flags.arguments(), &communicator] { import_data(communicator, arguments); };
  }
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  reject("name a command: {}. See tutti --help", join(names));
}

void report(const char* message) {
  std::fflush(stdout);
  print_problem("error", message);
}

// Or else the first file that is opened would take a closed stream's number, and get all that is printed.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

int run(Communicator& communicator, int argc, char** argv) {
  try {
    Command command;
    Outcome outcome = Outcome::done;
    together(communicator, [&] { command = parse_command_line(communicator, argc, argv, outcome); });
    command();
    return outcome == Outcome::interrupted ? kInterrupted : 0;
  } catch (const JobError& error) {
    if (communicator.place().rank == 0) report(error.what());
    communicator.barrier();  // the launcher kills all ranks when the first one exits
    return error.bad_input() ? kBadInput : kFailed;
  } catch (const std::exception& error) {
    report(error.what());
    if (communicator.place().ranks > 1) abort_mpi_world(kFailed);
    return kFailed;
  }
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  tutti::fill_closed_streams();
  // Without a launcher there is one rank, and starting MPI for it would only cost time.
  const bool launched = !tutti::is_help_query(argc, argv) && tutti::started_by_launcher();
  const std::unique_ptr<tutti::Communicator> communicator =
      launched ? tutti::join_mpi_world() : std::make_unique<tutti::SoloCommunicator>();
  return tutti::run(*communicator, argc, argv);
}
