#pragma once

#include <string>

#include "runtime/comm/communicator.h"

namespace tutti {

struct ExportArguments {
  std::string folder;
  std::string checkpoint;
  std::string onnx_file;
  bool overwrite = false;
};

void export_model(Communicator& communicator, const ExportArguments& arguments);

}  // namespace tutti
