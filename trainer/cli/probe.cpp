// Runs a model file's graphs once, so that `tutti.capture` can compare them with PyTorch.

#include "io/weights/model_weights.h"
#include "io/weights/safetensors.h"
#include "runtime/device/tensor_values.h"
#include "runtime/exec/program.h"
#include "runtime/ops/control.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/embedding.h"
#include "runtime/ops/sources.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/fuse_maps.h"
#include "runtime/passes/verify.h"
#include "trainer/cli/commands.h"
#include "trainer/model/captured_graph.h"
#include "trainer/run/open_device.h"

namespace tutti {
namespace {

constexpr DType kProbeDtype = DType::f32;

class Probe {
 public:
  Probe(const ProbeArguments& arguments, Device& device)
      : file_(io::ModelFile::read(arguments.model)),
        batch_(arguments.batch, "batch"),
        state_(captured_state(*file_, {}, kProbeDtype)),
        device_(device),
        rows_(entry("field." + file_->fields[0].name).shape.at(0)) {
    allocate(Region::parameters, state_.parameter_bytes());
    allocate(Region::gradients, state_.parameter_bytes());
    allocate(Region::statistics, state_.statistic_bytes());
    allocate(Region::tables, state_.table_bytes());
    allocate(Region::frozen, state_.frozen_bytes());
    allocate(Region::exchange, sizeof(ops::StepControl));
    const ops::StepControl control{.samples = rows_};
    device.upload(bases_[Region::exchange], &control, sizeof control);
    file_->check_initial_weights();
    draw_weights(state_, 0,
                 {[](const StateTensor&) { return true; },
                  [&](const StateTensor& piece, const auto& values) {
                    upload_values(device, address(piece.place), piece.type, values);
                  }});
  }

  void write(const std::string& path) {
    run(file_->predict, false);
    if (file_->has_loss()) run(file_->evaluate, false);
    if (!file_->metrics.losses.empty()) run(file_->metrics, false);
    run(file_->train, true);
    for (const StateTensor& tensor : state_.tensors()) {
      if (tensor.place.region == Region::statistics) fetch("state." + tensor.name, tensor.place, tensor.type);
      if (tensor.place.region != Region::parameters) continue;
      fetch("gradient." + tensor.name, {Region::gradients, tensor.place.offset}, tensor.type);
    }
    std::vector<io::SavedShape> shapes;
    shapes.reserve(results_.size());
    for (const auto& [name, values] : results_) shapes.push_back({name, {std::ssize(values)}, "F32"});
    io::write_safetensors(path, shapes, [&](const io::AppendValues& append) {
      for (const auto& [name, values] : results_) append({values.begin(), values.end()});
    });
  }

 private:
  using Results = std::vector<std::pair<std::string, TensorId>>;

  void allocate(Region region, std::size_t bytes) {
    bases_[region] = (memory_[region] = device_.allocate(bytes)).get();
  }
  [[nodiscard]] std::byte* address(Place place) const { return bases_[place.region] + place.offset; }

  void fetch(const std::string& name, Place place, const TensorType& type) {
    const std::vector<double> values = download_values(device_, address(place), type);
    results_[name].insert(results_[name].end(), values.begin(), values.end());
  }

  [[nodiscard]] const io::SafetensorsReader::Entry& entry(const std::string& name) const {
    const auto found = batch_.entries().find(name);
    if (found == batch_.entries().end() || found->second.shape.empty() || element_count(found->second.shape) == 0) {
      reject("the batch has no samples under '{}'", name);
    }
    return found->second;
  }

  TensorId given(Graph& graph, const std::string& name, const TensorType& type) {
    if (element_count(entry(name).shape) != type.count())
      reject("'{}' must have the shape {}", name, to_string(type.shape));
    const auto bytes = std::make_shared<const std::vector<std::byte>>(stored_bytes(batch_.read(name), type.dtype));
    return graph.apply(make_op<ops::Constant>(bytes), {}, type);
  }

  CapturedGraph::Draws draws_of(const io::FileGraph& source) {
    CapturedGraph::Draws draws;
    for (const io::FileNode& node : source.nodes) {
      if (node.op != "random") continue;
      const std::string name = fmt::format("random.{}.{}", source.name, node.integer("key", 0));
      if (batch_.entries().contains(name)) draws[node.integer("key", 0)] = batch_.read(name);
    }
    return draws;
  }

  // Gives what the backward pass starts from.
  TensorId add_results(Graph& graph, CapturedGraph& model, const io::FileGraph& source, bool training,
                       Results& results) {
    ops::StridedBuilder builder(graph);
    ops::Strided total = builder.full({1}, 0, kProbeDtype);
    const auto add = [&](math::Function function, TensorId a, TensorId b) {
      const Shape& shape = graph.shape(a);
      const ops::Strided terms = builder.apply(function, shape, {builder.whole(a), builder.whole(b)}, kProbeDtype);
      const ops::Strided sum = builder.reduce(math::Combine::sum, terms, Shape(shape.size(), 1), kProbeDtype);
      total = builder.apply(math::Function::add, {1}, {total, sum.permuted({0})}, kProbeDtype);
    };
    for (const io::FileGraph::Named& loss : source.losses) {
      const ModelValue value = model.loss(loss);
      for (const TensorId id : {value.tensor, value.count})
        results.emplace_back(source.name + ".loss." + loss.name, id);
      add(math::Function::divide, value.tensor, builder.detach(builder.whole(value.count)).tensor);
    }
    for (const io::FileGraph::Named& output : source.outputs) {
      const TensorId y = results.emplace_back(source.name + ".output." + output.name, model.output(output)).second;
      const std::string name = "cotangent." + output.name;
      if (training && batch_.entries().contains(name))
        add(math::Function::multiply, y, given(graph, name, graph.type(y)));
    }
    return builder.dense(total, kProbeDtype);
  }

  // A sparse table's gradient, in the table's own shape.
  void add_table_gradients(Graph& graph, const CapturedGraph& model, Results& results) const {
    const std::vector<Node> nodes = graph.nodes();
    for (const StateTensor& table : state_.tensors()) {
      std::vector<TensorId> parts;
      for (const Node& node : nodes) {
        if (node.as<ops::TouchedRows>() != nullptr &&
            node.inputs[ops::TouchedRows::kTable] == model.state_tensor(table.name)) {
          parts.push_back(graph.apply(make_op<ops::ScatterRows>(), node.outputs, table.type));
        }
      }
      if (!parts.empty()) results.emplace_back("gradient." + table.name, graph.apply(make_op<ops::Sum>(), parts));
    }
  }

  void run(const io::FileGraph& source, bool training) {
    Graph graph;
    CapturedGraph::Fields fields;
    for (const io::ModelFile::Field& field : file_->fields) {
      const DType dtype = field.kind == io::ValueKind::real ? kProbeDtype : DType::i32;
      fields[field.name] = given(graph, "field." + field.name, {concatenate({rows_}, field.sample), dtype});
    }
    const TensorId control = graph.add_tensor(ops::StepControl::type(), {Region::exchange});
    CapturedGraph model(*file_, source, state_, graph, fields, rows_, {training, kProbeDtype, control},
                        draws_of(source));
    Results results;
    std::vector kept{add_results(graph, model, source, training, results)};
    for (const auto& [name, id] : results) kept.push_back(id);
    fuse_maps(graph, kept, MapFusion::before_differentiation);
    if (training) {
      differentiate(graph, kept[0], ops::StridedBuilder(graph).full({1}, 1, kProbeDtype).tensor, false);
      add_table_gradients(graph, model, results);
      for (const auto& [name, id] : results) kept.push_back(id);
    }
    fuse(graph, {.kept = kept});
    keep_to_end(graph, kept);
    verify(graph);

    const ArenaPlan arena = plan_arena(graph);
    Program program(graph, arena, device_);
    allocate(Region::arena, arena.bytes);
    allocate(Region::workspace, program.workspace_bytes());
    program.bind(bases_);
    program.run();
    for (const auto& [name, id] : results) fetch(name, arena.places[id], graph.type(id));
  }

  std::shared_ptr<const io::ModelFile> file_;
  io::SafetensorsReader batch_;
  ParameterStore state_;
  Device& device_;
  std::int64_t rows_;
  PerRegion<DeviceMemory> memory_;
  RegionBases bases_;
  std::map<std::string, std::vector<float>> results_;
};

}  // namespace

void probe(Communicator& communicator, const ProbeArguments& arguments) {
  DeviceSpec cpu;
  cpu.kind = DeviceKind::cpu;
  const OpenedDevice opened = open_device(communicator, cpu);
  on_first_rank(communicator, [&] { Probe(arguments, *opened.device).write(arguments.results); });
}

}  // namespace tutti
