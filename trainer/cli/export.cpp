#include "trainer/cli/commands.h"

#include "io/files/unicode.h"
#include "io/formats/onnx/onnx_file.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/infer/to_onnx.h"

namespace tutti {
namespace {

std::string describe_port(const OnnxPort& port) {
  return fmt::format("{}: {} [batch{}{}]", port.name,
                     port.type == OnnxType::i64 ? "int64" : (port.type == OnnxType::f64 ? "float64" : "float32"),
                     port.sample.empty() ? "" : ", ", join(port.sample));
}

}  // namespace

void export_model(Communicator& communicator, const ExportArguments& arguments) {
  on_first_rank(communicator, [&] {
    const InferenceModel model(open_run({arguments.folder, arguments.checkpoint, {}}));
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
