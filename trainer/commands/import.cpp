#include <algorithm>

#include "io/files/file.h"
#include "io/import/idx.h"
#include "runtime/base/error.h"
#include "trainer/commands/commands.h"

namespace tutti {

void import_idx(Communicator& communicator, const IdxArguments& arguments, bool overwrite) {
  on_first_rank(communicator, [&] {
    namespace fs = std::filesystem;
    std::vector<io::IdxInput> inputs{{"images", arguments.images}};
    if (!arguments.labels.empty()) inputs.push_back({"labels", arguments.labels});

    const fs::path output = arguments.output;
    if (std::error_code absent; fs::exists(output, absent)) {
      const auto is_output = [&](const io::IdxInput& input) { return fs::equivalent(input.path, output, absent); };
      if (!fs::is_regular_file(output) || std::ranges::any_of(inputs, is_output)) {
        reject("--out '{}' is a folder, a device or one of the inputs; name a new file", arguments.output);
      }
      if (!overwrite) reject("'{}' exists. Name another file, or replace it with --overwrite", arguments.output);
    }
    if (output.has_parent_path()) io::create_folder(output.parent_path());

    const std::vector<Shape> shapes = io::import_idx(inputs, arguments.output);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      fmt::print("{}: wrote dataset '{}' of shape {}\n", arguments.output, inputs[i].dataset, to_string(shapes[i]));
    }
  });
}

}  // namespace tutti
