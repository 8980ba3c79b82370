#include "trainer/diagnostics/selftest/comparisons.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <map>

#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/vectorize.h"
#include "runtime/math/half.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/control.h"
#include "runtime/ops/map.h"
#include "runtime/ops/recurrent.h"
#include "trainer/run/session.h"

namespace tutti::selftests {
namespace {

using Bytes = std::vector<std::byte>;
using Values = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Some ops appear only on several ranks. Their partner here brings nothing of its own.
class FirstOfTwo : public SoloCommunicator {
 public:
  [[nodiscard]] RankPlace place() const override { return {.ranks = 2}; }
};

// Runs a graph whose tensors all lie in the exchange region, of which `memory` is the image.
Bytes run_on(Device& device, const Graph& graph, Bytes memory, std::string* slow_path = nullptr) {
  Program program(graph, plan_arena(graph), device);
  if (slow_path != nullptr) *slow_path = program.slow_path(0);
  const DeviceMemory exchange = device.allocate(memory.size());
  const DeviceMemory workspace = device.allocate(program.workspace_bytes());
  RegionBases bases;
  bases[Region::exchange] = exchange.get();
  bases[Region::workspace] = workspace.get();
  program.bind(bases);
  device.upload(exchange.get(), memory.data(), memory.size());
  program.run();
  device.download(memory.data(), exchange.get(), memory.size());
  return memory;
}

Values values_of(const Tensor& tensor, const Bytes& memory) {
  const auto read = [&]<class T>(T) {
    const auto* first = reinterpret_cast<const T*>(memory.data() + tensor.place.offset);
    return Values(first, first + tensor.type.count());
  };
  if (tensor.type.dtype == DType::u8) return read(std::uint8_t{});
  return tensor.type.dtype == DType::i32 ? read(std::int32_t{}) : math::with_stored_float_type(tensor.type.dtype, read);
}

double largest_relative_difference(const Values& got, const Values& expected) {
  double difference = 0;
  double size = std::numeric_limits<double>::min();
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isinf(expected[i]) && got[i] == expected[i]) continue;
    if (!std::isfinite(got[i] - expected[i])) return kInfinity;
    difference = std::max(difference, std::abs(got[i] - expected[i]));
    size = std::max(size, std::abs(expected[i]));
  }
  return difference / size;
}

// A recurrence keeps nothing for a masked step. One back end leaves those places alone, and another stores zeros.
void clear_optional_values(const Graph& graph, const Node& node, Bytes& memory) {
  using Op = ops::Recurrence;
  if (node.as<Op>() == nullptr) return;
  for (const std::size_t first : {Op::kGates, Op::kMemo}) {
    for (std::size_t output = first; output < node.outputs.size(); output += Op::kOperandsPerDirection) {
      if (node.outputs[output] == kNoTensor) continue;
      const Tensor& tensor = graph.tensor(node.outputs[output]);
      std::memset(memory.data() + tensor.place.offset, 0, tensor.type.bytes());
    }
  }
}

// `address` gives a tensor's memory on the host, where the reference's outputs are left.
OpResult compare_node(const Graph& whole, Node node, const std::function<std::byte*(TensorId)>& address,
                      Device& reference, Device& device) {
  Graph graph;
  Bytes memory;
  std::map<TensorId, TensorId> copies;
  const std::vector<TensorId> outputs = node.outputs;
  for (auto* operands : {&node.inputs, &node.outputs}) {
    for (TensorId& id : *operands) {
      if (id == kNoTensor) continue;
      if (!copies.contains(id)) {
        const TensorType& type = whole.type(id);
        copies[id] = graph.add_tensor(type, {Region::exchange, memory.size()});
        const std::byte* source = address(id);
        memory.insert(memory.end(), source, source + type.bytes());
        memory.resize(round_up(memory.size(), kAlignment));
      }
      id = copies[id];
    }
  }
  graph.nodes().push_back(node);
  clear_optional_values(graph, node, memory);

  OpResult result{std::string(node.op->name()), 0, ""};
  const Bytes got = run_on(device, graph, memory, &result.slow_path);
  const cpu::ScopedVectorLevel plain(cpu::VectorLevel::baseline);
  const Bytes expected = run_on(reference, graph, memory);
  for (const TensorId id : outputs) {
    if (id == kNoTensor) continue;
    const Tensor& tensor = graph.tensor(copies[id]);
    result.error =
        std::max(result.error, largest_relative_difference(values_of(tensor, got), values_of(tensor, expected)));
    std::memcpy(address(id), expected.data() + tensor.place.offset, tensor.type.bytes());
  }
  return result;
}

void gather_from_itself(const TrainingPlan::PlannedGraph& planned, const Node& node, const Replica& replica) {
  const std::size_t bytes = planned.graph.type(node.inputs[0]).bytes();
  const std::byte* own = replica.address(planned.arena.places[node.inputs[0]]);
  std::copy_n(own, bytes, std::copy_n(own, bytes, replica.address(planned.arena.places[node.outputs[0]])));
}

Values all_weights(Session& run) {
  Values all;
  for (const StateTensor& tensor : run.plan().layout.state.tensors()) {
    if (tensor.place.region == Region::statistics) continue;
    const Values values = run.replica().fetch(tensor);
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

double distance(const Values& a, const Values& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return std::isnan(sum) ? kInfinity : std::sqrt(sum);
}

}  // namespace

std::vector<OpResult> compare_ops(const RunSpec& spec, Device& reference, Device& device) {
  std::vector<OpResult> results;
  FirstOfTwo first;
  Session run(spec, first, reference, survey_data(spec.data));  // there is no second rank to share that
  run.prepare();
  const Exchange& exchange = run.replica().exchange();
  io::Split& split = run.data().splits()[0];
  io::Batch batch = split.make_batch(reference);
  std::int64_t step = 0;
  for (const auto& [stage, planned] : run.plan().stages) {
    if (stage.is_short) continue;  // training takes these
    split.fill(step++, batch);
    const ops::StepControl control{batch.positions.size(), batch.positions.begin, spec.optimizer.learning_rate,
                                   static_cast<double>(step)};
    const auto put = [&](const Tensor& tensor, const void* source) {
      reference.upload(run.replica().address(tensor.place), source, tensor.type.bytes());
    };
    put(exchange.control, &control);
    for (std::size_t i = 0; i < exchange.fields.size(); ++i) put(exchange.fields[i], batch.tensors[i].get());
    const auto address = [&, &places = planned.arena.places](TensorId id) { return run.replica().address(places[id]); };
    for (const Node& node : planned.graph.nodes()) {
      if (node.as<ops::AllGather>() != nullptr) gather_from_itself(planned, node, run.replica());
      if (node.op->is_view() || node.op->effects().collective) continue;
      results.push_back(compare_node(planned.graph, node, address, reference, device));
    }
  }
  return results;
}

std::vector<OpResult> compare_ops(const Graph& graph, Device& reference, Device& device) {
  std::vector<Bytes> memory(graph.tensor_count());
  for (TensorId id = 0; id < std::ssize(memory); ++id) memory[id].resize(graph.type(id).bytes());
  for (const Node& node : graph.nodes()) {
    if (node.as<ops::Map>() != nullptr) device.prepare(graph, node);  // so that a GPU compiles them side by side
  }
  std::vector<OpResult> results;
  for (const Node& node : graph.nodes()) {
    if (node.op->is_view()) {
      memory[node.outputs[0]] = memory[node.inputs[0]];
    } else {
      results.push_back(compare_node(
          graph, node, [&](TensorId id) { return memory[id].data(); }, reference, device));
    }
  }
  return results;
}

double compare_training(const RunSpec& spec, Communicator& communicator, Device& reference, Device& device) {
  Values start;
  const auto train_on = [&](Device& where) {
    Session run(spec, communicator, where);
    run.prepare();
    together(communicator, [&] { start = all_weights(run); });
    run.train({});
    return all_weights(run);
  };
  const Values got = train_on(device);
  const cpu::ScopedVectorLevel plain(cpu::VectorLevel::baseline);
  const Values expected = train_on(reference);
  return distance(got, expected) / distance(start, expected);
}

double check_all_reduce(Communicator& communicator, Device& device, DType dtype, std::int64_t count) {
  const RankPlace place = communicator.place();
  Graph graph;
  const TensorId x = graph.add_tensor({{count}, dtype}, {Region::exchange, kAlignment});
  graph.add_node(make_op<ops::WeighReplica>(), {graph.add_tensor(ops::StepControl::type(), {Region::exchange})}, {x});
  if (place.ranks > 1) graph.add_node(make_op<ops::AllReduce>(), {}, {x});

  Bytes memory(kAlignment + graph.type(x).bytes());
  const ops::StepControl control{.replica_weight = place.rank + 1.0};
  std::memcpy(memory.data(), &control, sizeof control);
  Values expected(count);
  with_float_type(dtype, [&]<class T>(T) {
    for (std::int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<double>(i % 251 + 1);
      reinterpret_cast<T*>(memory.data() + kAlignment)[i] = T(value);
      expected[i] = value * place.ranks * (place.ranks + 1.0) / 2;
    }
  });
  return largest_relative_difference(values_of(graph.tensor(x), run_on(device, graph, std::move(memory))), expected);
}

}  // namespace tutti::selftests
