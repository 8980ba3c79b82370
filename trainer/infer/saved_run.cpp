#include "trainer/infer/saved_run.h"

#include <tuple>
#include <utility>

#include "io/checkpoint/checkpoint_folder.h"
#include "io/checkpoint/run_files.h"
#include "io/files/lookup.h"
#include "io/files/same_file.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/text.h"
#include "runtime/graph/pieces.h"
#include "trainer/compile/saved_tensor.h"
#include "trainer/infer/own_data.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

void use_checkpoint(SavedRun& run, const fs::path& path, std::shared_ptr<const io::CheckpointReader> checkpoint) {
  run.weights = path;
  run.iteration = checkpoint->header().progress.iteration;
  run.checkpoint = std::move(checkpoint);
}

void use_checkpoint(SavedRun& run, const fs::path& path) {
  auto checkpoint = std::make_shared<const io::CheckpointReader>(path);
  checkpoint->verify();
  use_checkpoint(run, path, std::move(checkpoint));
}

bool use_newest_checkpoint(SavedRun& run) {
  io::CheckpointFolder::Newest newest;
  try {
    newest = io::CheckpointFolder(run.folder).find_newest();
  } catch (const InputError& error) {
    reject("'{}' has no checkpoint that can be used: {}", run.folder.string(), error.what());
  }
  for (const std::string& warning : newest.warnings) run.notes.push_back(warning + "; using the one before");
  if (newest.checkpoint) use_checkpoint(run, newest.path, std::move(newest.checkpoint));
  return run.checkpoint != nullptr;
}

// False if none was kept.
bool use_best_checkpoint(SavedRun& run) {
  const std::int64_t best = run.checkpoint->header().progress.best_iteration;
  if (best == run.iteration) return true;
  const fs::path path = io::CheckpointFolder(run.folder).file(best);
  if (best == 0 || !io::is_there(path)) return false;
  use_checkpoint(run, path);
  return true;
}

bool stops_early(const io::CheckpointHeader& header) {
  Value document = parse_yaml_value(header.run_file, "checkpoint");
  return Setting(document, "").at("train").find("early_stopping").has_value();
}

// The first release, which wrote no record, left the old weights in place while it extended a run, and ended early
// stopping with the last ones.
bool has_outdated_weights(const SavedRun& run) {
  const io::CheckpointFolder checkpoints(run.folder);
  const std::vector<std::int64_t> iterations = checkpoints.newest_first();
  if (iterations.empty() || io::is_there(record_file(run.folder))) return false;
  try {
    const io::CheckpointHeader header = io::CheckpointReader(checkpoints.file(iterations.front())).header();
    return header.finished == 0 ||
           (stops_early(header) && std::ranges::count(iterations, header.progress.best_iteration) > 0);
  } catch (const InputError&) {  // the final weights need no checkpoint
    return false;
  }
}

void choose_weights(SavedRun& run, const std::string& checkpoint) {
  const std::string folder = run.folder.string();
  std::error_code error;
  if (!fs::is_directory(run.folder, error)) {
    reject("'{}' is not a run's output folder: {}. Name the folder that a run file's `output` gives", folder,
           error ? error.message() : "it is a file");
  }
  const bool has_run_file = io::is_there(run_file(run.folder));
  run.weights = weights_file(run.folder);
  if (checkpoint.empty() && has_run_file && io::is_there(run.weights) && !has_outdated_weights(run)) return;
  if (checkpoint == "best" || checkpoint == "latest") {
    if (!use_newest_checkpoint(run)) reject("'{}' holds no checkpoint", folder);
    if (checkpoint == "best" && !use_best_checkpoint(run)) {
      reject("the run in '{}' has kept no best checkpoint. That takes data.validation and checkpoint.keep_best",
             folder);
    }
  } else if (!checkpoint.empty()) {
    use_checkpoint(run, checkpoint);
  } else if (use_newest_checkpoint(run)) {
    const bool is_best = stops_early(run.checkpoint->header()) && use_best_checkpoint(run);
    const char* final_weights =
        io::is_there(weights_file(run.folder)) ? "model.safetensors with these weights" : "final weights";
    run.notes.push_back(fmt::format("'{}' has no {}, so this is the {}model after iteration {}, from '{}'", folder,
                                    has_run_file ? final_weights : "run.yaml", is_best ? "best " : "", run.iteration,
                                    run.weights.string()));
  } else if (has_run_file) {
    reject("the run in '{}' has no weights: neither model.safetensors nor a checkpoint. Train it first", folder);
  } else {
    reject("'{}' is not a run's output folder: it has no run.yaml. Name the folder that a run file's `output` gives",
           folder);
  }
}

// Settles what belonged to the training job and not to the model.
std::string run_file_for_inference(const SavedRun& run) {
  RunSpec spec = read_run_spec(run.checkpoint ? parse_yaml_value(run.checkpoint->header().run_file, run.weights)
                                              : read_yaml_file(run.folder / "run.yaml"),
                               {}, run.folder);
  Value& document = spec.document;
  if (is_half(spec.precision)) document.erase("precision");
  if (spec.device.kind == DeviceKind::cuda) document.erase("device");
  document.find("gpu")->erase("ids");
  document.find("gpu")->erase("collectives");
  return to_yaml(document);
}

void read_settings(SavedRun& run, const std::string& run_file, const std::vector<std::string>& overrides) {
  run.overrides = overrides;
  run.spec = read_run_spec(parse_yaml_value(run_file, run.folder / "run.yaml"), overrides, run.folder);
  if (std::ranges::any_of(run.spec.data.fields, &io::Measured::any, &io::FieldSpec::measured)) {
    reject(
        "{}: `auto` and `fill: mean` measure the training data, which only training reads. Give numbers; those of the "
        "run are in its run.yaml",
        run.spec.path);
  }
}

}  // namespace

std::vector<fs::path> SavedRun::files() const {
  std::vector<fs::path> files = run_files(folder);
  files.push_back(weights);
  return files;
}

void SavedRun::require_unrelated(const fs::path& output) const {
  const auto is_output = [&](const fs::path& file) { return io::same_file(file, output); };
  if (is_place_of_run_file(folder, output) ||
      (io::is_there(output) &&
       (std::ranges::any_of(files(), is_output) || std::ranges::any_of(places_of_inputs(*this), is_output)))) {
    reject("'{}' is one of the run's own files or inputs, such as its weights, settings or data. Name another file",
           output.string());
  }
}

void SavedRun::read_weights(const ParameterStore& state, const WeightStore& destination) const {
  if (!checkpoint) return load_weights(state, weights, destination);
  for (const StateTensor& tensor : state.tensors()) {
    for_each_piece(tensor, [&](const Piece& piece) {
      if (!destination.wants(piece)) return;
      std::vector<double> values(piece.type.count());
      checkpoint->read(scored_name(*checkpoint, tensor.name), tensor.type.shape, DType::f64, piece.rows, values.data());
      destination.store(piece, values);
    });
  }
}

SavedRun open_run(const RunChoice& choice) {
  SavedRun run;
  run.folder = choice.folder;
  choose_weights(run, choice.checkpoint);
  read_settings(run, run_file_for_inference(run), choice.overrides);
  return run;
}

SavedRun open_run(const RunChoice& choice, Communicator& communicator) {
  SavedRun run;
  run.folder = choice.folder;
  std::string run_file;
  on_first_rank(communicator, [&] {
    choose_weights(run, choice.checkpoint);
    run_file = run_file_for_inference(run);
  });
  run_file = communicator.broadcast(run_file, 0);
  run.weights = communicator.broadcast(run.weights, 0);
  run.iteration = communicator.maximum(run.iteration);
  together(communicator, [&] { read_settings(run, run_file, choice.overrides); });
  return run;
}

}  // namespace tutti
