#pragma once

#include "io/weights/model_file.h"
#include "runtime/ops/strided.h"
#include "trainer/model/model_builder.h"

namespace tutti {

// A captured model's parameters and buffers, each in the layout that the ops which take it want.
ParameterStore captured_state(const io::ModelFile& file, const Freezing& freezing, DType precision);

// Appends one of a model file's graphs, for a batch of exactly `rows` samples.
class CapturedGraph {
 public:
  using Fields = std::map<std::string, TensorId>;  // i32 unless they are floats
  // By their keys, what stands in for random nodes.
  using Draws = std::map<std::int64_t, std::vector<double>>;

  // Rejects a node that does not fit its inputs, by its module's path.
  CapturedGraph(const io::ModelFile& file, const io::FileGraph& source, const ParameterStore& state, Graph& graph,
                const Fields& fields, std::int64_t rows, const ForwardOptions& options, Draws draws = {});

  // These give row-major tensors of floats, with at least two axes for an output.
  TensorId output(const io::FileGraph::Named& output);
  ModelValue loss(const io::FileGraph::Named& loss);

  // One for each module that has done something.
  [[nodiscard]] const std::vector<LayerSummary>& modules() const { return modules_; }
  // Absent for one that the graph does not use.
  [[nodiscard]] TensorId state_tensor(const std::string& name) const;

 private:
  using Strided = ops::Strided;
  using Operands = std::vector<Strided>;

  // What an op's method works from.
  struct Call {
    const io::FileNode& node;
    Operands in;
    Shape shape;

    [[nodiscard]] std::size_t axis() const { return static_cast<std::size_t>(node.integer("axis", 0)); }
  };

  void add_node(const io::FileNode& node);
  Strided build(const Call& call);
  void summarise(const Call& call, std::size_t first_node);
  void update_statistic(const io::FileGraph::Named& update);
  [[nodiscard]] const char* batch_advice() const;
  template <class Work>
  auto naming(std::string_view module, std::string_view op, Work work);

  [[nodiscard]] DType dtype_of(io::ValueKind kind) const;
  [[nodiscard]] DType result_dtype(const Call& call, bool may_be_half) const;
  [[nodiscard]] ops::Access places(const Call& call) const;
  [[nodiscard]] const StateTensor& declared(const std::string& name) const;
  TensorId tensor_of(const StateTensor& tensor);
  Strided constant(std::shared_ptr<const std::vector<std::byte>> bytes, const Shape& shape, DType dtype);

  Strided field(const Call& call);
  Strided state(const Call& call);
  Strided random(const Call& call);

  // In captured_layers.cpp.
  Strided lookup(const Call& call);
  Strided convolution(const Call& call);
  Strided pool(const Call& call);
  Strided norm(const Call& call);
  Strided recurrent(const Call& call);

  const io::ModelFile& file_;
  Graph& graph_;
  ops::StridedBuilder builder_;
  const Fields& fields_;
  std::int64_t rows_;
  ForwardOptions options_;
  DType wide_;
  Draws draws_;
  std::vector<Strided> values_;  // by node
  std::map<std::string, const StateTensor*> declared_;
  std::map<std::string, TensorId> state_tensors_;
  std::vector<LayerSummary> modules_;
  std::map<std::string, std::size_t> module_rows_;
  std::map<std::string, double> heaviest_flops_;         // of one op, by module
  std::map<std::size_t, const StateTensor*> uncounted_;  // parameters, by their nodes
};

}  // namespace tutti
