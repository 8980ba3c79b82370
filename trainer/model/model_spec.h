#pragma once

#include <span>

#include "io/weights/model_file.h"
#include "trainer/model/freezing.h"
#include "trainer/model/layer.h"

namespace tutti {

// What a run file says about its model.
struct ModelSpec {
  struct Output {
    std::string layer;
    std::string named_at;  // "run.yaml:20: losses.1.output"
  };

  std::vector<Layer> layers;
  std::vector<std::string> field_names;  // all of the run file's
  std::string first_input;               // the field that the first layer takes without `from`; empty if none is clear
  std::vector<Output> outputs;
  Freezing freezing;

  std::shared_ptr<const io::ModelFile> file;  // in place of layers
  bool gives_losses = false;                  // the file's own losses are the outputs, and all its fields the inputs

  // What the function that was captured as `metrics` returns.
  [[nodiscard]] std::span<const io::FileGraph::Named> captured_metrics() const {
    return file ? std::span(file->metrics.losses) : std::span<const io::FileGraph::Named>{};
  }
};

}  // namespace tutti
