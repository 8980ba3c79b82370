#pragma once

#include <filesystem>

#include "io/formats/onnx/onnx_model.h"

namespace tutti {

// An ONNX file that is yet to be written.
class OnnxFile {
 public:
  // Rejects a path that is taken, unless `overwrite`, and an installation without the ONNX module.
  OnnxFile(std::filesystem::path path, bool overwrite);

  // It appears only when complete. Weights beyond protobuf's 2 GB go into a second file, whose path this gives.
  [[nodiscard]] std::optional<std::filesystem::path> write(OnnxModel model) const;

 private:
  std::filesystem::path path_;
  bool overwrite_;
  EncodeOnnx encode_;
};

}  // namespace tutti
