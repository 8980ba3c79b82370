#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <functional>
#include <memory>

#include "io/console/console.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/placement.h"
#include "runtime/exec/roofline.h"
#include "runtime/mpi/mpi_world.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/common_flags.h"
#include "trainer/cli/help_queries.h"
#include "trainer/cli/import_flags.h"
#include "trainer/cli/inference_flags.h"
#include "trainer/cli/sample_flags.h"
#include "trainer/spec/profile_spec.h"
#include "trainer/spec/schema.h"

namespace tutti {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;
constexpr int kInterrupted = 75;

using Command = std::function<void()>;

void add_run_arguments(CLI::App& command, RunArguments& arguments) {
  command.add_option("run_file", arguments.run_file, "The YAML run file")->required();
  add_set_option(command, arguments.overrides, "Change a key of the run file, as in optimizer.lr=0.01");
}

// False if the line only asks for help or the version, which it then gets.
bool parse(CLI::App& app, int argc, char** argv, int rank) {
  if (help::is_query(argc, argv)) {
    fmt::print("{}", help::answer(app, argc, argv));
    return false;
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    if (rank == 0) app.exit(help_or_version);
    return false;
  } catch (const CLI::ParseError& error) {
    std::string words = "tutti";
    for (const CLI::App* level = &app; !level->get_subcommands().empty(); words += " " + level->get_name()) {
      level = level->get_subcommands()[0];
    }
    reject("{}. See {} --help", error.what(), words);
  }
  if (!app.get_subcommands().empty()) return true;
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  reject("name a command: {}. See tutti --help", join(names));
}

Outcome run_command(Communicator& communicator, int argc, char** argv) {
  CLI::App app("Tutti trains neural networks on HDF5, netCDF and Zarr data, in parallel over MPI ranks.", "tutti");
  app.set_version_flag("--version", "tutti " TUTTI_VERSION);
  app.require_subcommand(0, 1);
  app.footer("Example: mpirun -n 4 tutti train run.yaml --set optimizer.lr=0.01");

  // A command communicates, so it starts only once all ranks have parsed their line.
  Command chosen;
  const auto add_command = [&](const char* name, const char* description, const Command& command) {
    return app.add_subcommand(name, description)->callback([&chosen, command] { chosen = command; });
  };

  RunArguments run;
  bool overwrite = false;
  bool resume = false;
  Outcome outcome = Outcome::done;
  CLI::App* command = add_command("train", "Train the model of a run file",
                                  [&] { outcome = train(communicator, run, earlier_run(overwrite, resume)); });
  add_run_arguments(*command, run);
  command->add_flag("--overwrite", overwrite, "Replace a run that is in the output folder");
  command->add_flag("--resume", resume, "Go on with that run under changes that alter its result")
      ->excludes("--overwrite");
  command->add_flag_callback(
      "--profile", [&run] { run.overrides.emplace_back(kProfileOverride); }, "Time each op, and write a trace");

  std::vector<std::string> variations;
  command = add_command("sweep", "Write a run file for each combination of settings, for a Slurm job array",
                        [&] { write_sweep(communicator, run, variations); });
  add_run_arguments(*command, run);
  command->add_option("--vary", variations, "A key and its values, as in optimizer.lr=0.1,0.01")
      ->type_name("KEY=A,B")
      ->allow_extra_args(false)
      ->required();

  SummaryOptions shown;
  command = add_command("summary", "Show layers, shapes, FLOPs and planned memory",
                        [&] { summary(communicator, run, shown); });
  add_run_arguments(*command, run);
  command->add_option("--ranks", shown.ranks, "Plan for this many ranks")->check(CLI::Range(1, 1 << 20));
  command->add_flag("--graph", shown.graph, "Also print the ops of a training step");
  command->add_option("--gpu", shown.gpu, "Estimate a step on this GPU")
      ->transform(CLI::IsMember(known_gpus(), CLI::ignore_case));

  PreviewOptions previewed;
  command = add_command("preview", "Write the samples as the model would get them",
                        [&] { preview_samples(communicator, run, previewed); });
  add_run_arguments(*command, run);
  add_preview_flags(*command, previewed);

  FeedOptions fed;
  command = add_command("feed", "Fill batches on request, as tutti.Loader has it do",
                        [&] { feed_batches(communicator, run, fed); });
  add_run_arguments(*command, run);
  add_feed_flags(*command, fed);

  ScalingOptions cluster;
  command = add_command("scaling", "Predict a run file's efficiency on 2 to 1,024 ranks",
                        [&] { scaling(communicator, run, cluster); });
  add_run_arguments(*command, run);
  command->add_option("--bandwidth", cluster.gigabits, "Of a node's link, in Gbit/s")->check(number_within(1e-6, 1e6));
  command->add_option("--latency", cluster.microseconds, "Between nodes, in microseconds")
      ->check(number_within(0.0, 1e9));
  command->add_option("--ranks-per-node", cluster.ranks_per_node, "Ranks that share a link")
      ->check(CLI::Range(1, 1024));
  command->add_option("--step-ms", cluster.step_ms, "A step's compute on the cluster, in place of timing it here")
      ->check(number_within(1e-3, 1e9));
  command->add_flag("--json", cluster.json, "Print JSON");

  InferenceFlags inference_flags(app);

  DoctorOptions doctor;
  command = add_command("doctor", "Find out why a run is slow, in a short trial",
                        [&] { run_doctor(communicator, run, doctor); });
  add_run_arguments(*command, run);
  command->add_flag("--json", doctor.as_json, "Print the findings as JSON, and nothing else");
  command->add_option("--seconds", doctor.seconds, "About how long the trial takes (default: 10)")
      ->check(number_within(0.01, 86400.0));

  add_command("schema", "Print a JSON Schema of run files, for editors",
              [&] { on_first_rank(communicator, [] { fmt::print("{}", run_file_schema()); }); });

  add_command("devices", "List the back ends, libraries and cores found",
              [&] { devices(communicator, mpi_version()); });

  std::string device = "auto";
  command = add_command("selftest", "Compare every op, and training, with the CPU's plain code",
                        [&] { selftest(communicator, device, run.overrides); });
  command->add_option("--device", device, "The device to test")->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  add_set_option(*command, run.overrides, "Set a GPU option, as in gpu.tf32=true");

  ProbeArguments probed;
  command = add_command("probe", "Run a model file once on a batch, as tutti.capture does to check it",
                        [&] { probe(communicator, probed); });
  command->add_option("model", probed.model, "The model file")->required();
  command->add_option("batch", probed.batch, "A safetensors file with the fields")->required();
  command->add_option("results", probed.results, "The safetensors file to write")->required();

  ImportArguments imported;
  command = add_command("import", "Convert data to HDF5", [&] { import_data(communicator, imported); });
  import_flags::add_formats(*command, imported);

  ExportArguments exported;
  command =
      add_command("export", "Write a trained model for use elsewhere", [&] { export_model(communicator, exported); });
  command->add_option("output_dir", exported.folder, "The run's output folder")->required();
  command->add_option("--onnx", exported.onnx_file, "The ONNX file to write")->type_name("FILE");
  command->add_option("--weights", exported.weights_file, "The safetensors file to write")
      ->type_name("FILE")
      ->excludes("--onnx");
  command->add_option("--checkpoint", exported.checkpoint, "Use best, latest or this checkpoint's weights")
      ->type_name("FILE");
  command->add_flag("--overwrite", exported.overwrite, "Replace the file if it exists");

  std::string file;
  command = add_command("inspect", "Show what a data file holds, and a data: section for it",
                        [&] { inspect(communicator, file); });
  command->add_option("file", file, "An HDF5 or netCDF file, or a Zarr store")->required();

  ReportArguments page;
  command = add_command("report", "Write a web page on a run, or one that compares several",
                        [&] { write_report(communicator, page); });
  command->add_option("output", page.outputs, "The output folder of each run")->required();
  command->add_option("--out", page.out, "The page (default: OUTPUT/report.html, or comparison.html)")
      ->type_name("FILE.html");
  command->add_flag("!--no-evaluate", page.evaluates, "Read neither the weights nor the data");

  together(communicator, [&] {
    if (!parse(app, argc, argv, communicator.place().rank)) return;
    if (inference_flags.parsed()) chosen = inference_flags.command(communicator);
  });
  if (chosen) chosen();
  return outcome;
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
    return run_command(communicator, argc, argv) == Outcome::interrupted ? kInterrupted : 0;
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
  tutti::cpu::give_new_threads_all_places();
  // Without a launcher there is one rank, and starting MPI for it would only cost time.
  // The launcher's variables reach `feed` only because it is a child of one of its ranks.
  const bool is_child = argc > 1 && std::string_view(argv[1]) == "feed";
  const bool launched = !is_child && !tutti::help::is_query(argc, argv) && tutti::started_by_launcher();
  const std::unique_ptr<tutti::Communicator> communicator =
      launched ? tutti::join_mpi_world() : std::make_unique<tutti::SoloCommunicator>();
  return tutti::run(*communicator, argc, argv);
}
