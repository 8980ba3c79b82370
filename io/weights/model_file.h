#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/graph/parameter_store.h"

// A model that was captured from PyTorch, as docs/model-file.md describes it.
namespace tutti::io {

enum class ValueKind : std::uint8_t { real, integer, boolean };

// (constant + linear N + square N^2) ^ power, at a batch of N.
struct BatchFormula {
  double constant = 0, linear = 0, square = 0, power = 1;

  [[nodiscard]] double at(std::int64_t batch) const;
};

// Its keys are read as the op needs them. One that is absent or of the wrong kind is rejected.
struct FileNode {
  std::string op, module;
  std::vector<std::size_t> inputs;  // earlier nodes
  ValueKind kind = ValueKind::real;
  std::map<std::string, std::vector<BatchFormula>, std::less<>> numbers;  // true is 1
  std::map<std::string, std::string, std::less<>> texts;

  [[nodiscard]] bool has(std::string_view key) const { return numbers.contains(key) || texts.contains(key); }
  [[nodiscard]] const std::string& text(std::string_view key) const;
  [[nodiscard]] double real(std::string_view key, std::int64_t batch = 1) const;
  [[nodiscard]] bool flag(std::string_view key) const { return has(key) && real(key) != 0; }
  [[nodiscard]] Shape integers(std::string_view key, std::int64_t least, std::int64_t batch = 1) const;
  [[nodiscard]] std::int64_t integer(std::string_view key, std::int64_t least, std::int64_t batch = 1) const;
  [[nodiscard]] Shape shape(std::int64_t batch) const;
};

struct FileGraph {
  struct Named {
    std::string name;
    std::size_t node;
    std::size_t count = 0;  // of a loss, whose sum is `node`
  };

  std::string name;
  std::vector<FileNode> nodes;
  std::vector<Named> outputs, losses, updates;
  bool mixes_samples = false;
  std::int64_t least_batch = 1;
};

struct ModelFile {
  struct Field {
    std::string name;
    ValueKind kind;
    Shape sample;
    std::optional<Range> range;
    std::optional<std::int64_t> ignored;
  };

  enum class StateKind : std::uint8_t { parameter, table, frozen, statistic, buffer };

  struct State {
    std::string name;
    StateKind kind;
    std::vector<std::string> aliases;
    Shape shape;
    SavedForm saved;
  };

  std::string path;
  std::string identity;       // a checksum of all that training leaves as it is
  std::vector<Field> fields;  // the inputs first, in their order
  std::size_t input_count = 0;
  std::vector<State> state;
  FileGraph train, evaluate, predict;
  FileGraph metrics;                               // empty unless some were captured. Each is one of its `losses`
  std::map<std::string, std::uint32_t> checksums;  // by tensor

  // Rejects a file that is damaged, or from a later release. Its graphs are checked further as they are built.
  static std::shared_ptr<const ModelFile> read(const std::string& path);

  [[nodiscard]] bool has_loss() const { return !train.losses.empty(); }
  [[nodiscard]] const Field* find_field(std::string_view name) const;

  // A copy whose first outputs in prediction are the results of these modules. Rejects one that it does not know.
  [[nodiscard]] std::shared_ptr<const ModelFile> with_layers(const std::vector<std::string>& names) const;

  // These read the file again, and reject a tensor that is damaged.
  void check_initial_weights() const;
  // Each is read once, and kept for as long as a graph uses it.
  [[nodiscard]] std::shared_ptr<const std::vector<std::byte>> constant(const std::string& name, DType dtype) const;

 private:
  struct Constants;
  std::shared_ptr<Constants> constants_;
};

}  // namespace tutti::io
