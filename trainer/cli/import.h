#pragma once

#include "io/import/arrays/import_arrays.h"
#include "io/import/csv/import_csv.h"
#include "io/import/images/import_images.h"
#include "io/import/options.h"
#include "io/import/text/import_text.h"
#include "runtime/comm/communicator.h"

namespace tutti {

struct ImportArguments {
  std::string format;  // its name on the command line, which says which of the requests counts
  io::ImportOptions options;
  io::CsvImport csv;
  io::NumpyImport numpy;
  io::ImageImport images;
  io::TextImport text;
  io::DocumentImport documents;
  io::IdxImport idx;
};

// Collective, like the other commands.
void import_data(Communicator& communicator, const ImportArguments& arguments);

}  // namespace tutti
