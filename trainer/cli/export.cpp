#include "trainer/cli/commands.h"

#include "io/files/lookup.h"
#include "io/files/unicode.h"
#include "io/formats/onnx/onnx_file.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/infer/to_onnx.h"
#include "trainer/run/final_weights.h"

namespace tutti {
namespace {

std::string describe_port(const OnnxPort& port) {
  return fmt::format("{}: {} [batch{}{}]", port.name,
                     port.type == OnnxType::i64 ? "int64" : (port.type == OnnxType::f64 ? "float64" : "float32"),
                     port.sample.empty() ? "" : ", ", join(port.sample));
}

void export_weights(const InferenceModel& model, const std::string& path, bool overwrite) {
  const SavedRun& run = model.run();
  run.require_unrelated(path);
  if (io::is_there(path) && (!overwrite || !std::filesystem::is_regular_file(path))) {
    reject("'{}' exists. Name another file, or replace a plain file with --overwrite", path);
  }
  for (const std::string& note : run.notes) fmt::print("note: {}\n", io::printable(note));
  io::PendingFile file(path);
  if (run.checkpoint) {
    save_checkpoint_weights(model.state(), *run.checkpoint, file.path());
  } else {
    std::filesystem::copy_file(run.weights, file.path(), std::filesystem::copy_options::overwrite_existing);
  }
  file.commit(overwrite);
  fmt::print("wrote '{}'\n", io::printable(path));
}

}  // namespace

void export_model(Communicator& communicator, const ExportArguments& arguments) {
  on_first_rank(communicator, [&] {
    if (arguments.onnx_file.empty() && arguments.weights_file.empty())
      reject("export needs --onnx FILE or --weights FILE");
    const InferenceModel model(open_run({arguments.folder, arguments.checkpoint, {}}));
    if (!arguments.weights_file.empty()) return export_weights(model, arguments.weights_file, arguments.overwrite);
    model.run().require_unrelated(arguments.onnx_file);
    model.run().require_unrelated(arguments.onnx_file + ".data");
    const OnnxFile file(arguments.onnx_file, arguments.overwrite);
    for (const std::string& note : model.run().notes) fmt::print("note: {}\n", io::printable(note));
    OnnxModel onnx = to_onnx(model);
    std::vector<std::string> ports;
    for (const auto* list : {&onnx.inputs, &onnx.outputs})
      std::ranges::transform(*list, std::back_inserter(ports), describe_port);
    if (const auto data_file = file.write(std::move(onnx))) {
      fmt::print("note: the weights are over 2 GB, so they are in '{}'. Keep it beside the model\n",
                 io::printable(data_file->string()));
    }
    fmt::print("wrote '{}'; opset {}; {}\n", io::printable(arguments.onnx_file), kOnnxOpset,
               io::printable(join(ports, "; ")));
  });
}

}  // namespace tutti
