#pragma once

#include <variant>

#include "io/import/arrays/import_arrays.h"
#include "io/import/csv/import_csv.h"
#include "io/import/images/import_images.h"
#include "io/import/options.h"
#include "io/import/text/import_text.h"
#include "runtime/comm/communicator.h"

namespace tutti {

struct ImportArguments {
  std::string format;               // its name on the command line
  std::vector<std::string> inputs;  // the files and folders that the request names
  io::ImportOptions options;
  std::variant<io::IdxImport, io::NumpyImport, io::CsvImport, io::ImageImport, io::TextImport, io::DocumentImport>
      request;
};

// Collective, like the other commands.
void import_data(Communicator& communicator, const ImportArguments& arguments);

}  // namespace tutti
