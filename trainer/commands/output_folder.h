#pragma once

#include <filesystem>
#include <vector>

#include "trainer/config/run_config.h"

namespace tutti {

class OutputFolder {
 public:
  OutputFolder(const RunConfig& config, bool overwrite)
      : config_(config), root_(config.output), overwrite_(overwrite) {}

  // Rejects a folder that this run may not write to, and changes nothing.
  void check() const;

  // For one rank: removes the earlier run, and writes run.yaml.
  void claim() const;

  // Creates its folder, which a node with a file system of its own lacks.
  [[nodiscard]] std::filesystem::path metrics_file(int rank) const;
  [[nodiscard]] std::filesystem::path weights_file() const { return root_ / "model.safetensors"; }

 private:
  [[nodiscard]] std::filesystem::path run_file() const { return root_ / "run.yaml"; }
  [[nodiscard]] std::vector<std::filesystem::path> earlier_files() const;

  const RunConfig& config_;
  std::filesystem::path root_;
  bool overwrite_;
};

}  // namespace tutti
