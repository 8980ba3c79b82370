// libFuzzer's entry to the model file: from its text to a verified graph, which also runs if it is small. An input is
// the description, with each tensor's dtype and shape under `tensors`. The file around it is made here, checksums and
// all.
#include "io/weights/model_file.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <nlohmann/json.hpp>
#include <random>

#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/exec/program.h"
#include "runtime/ops/control.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/fuse_maps.h"
#include "runtime/passes/verify.h"
#include "trainer/model/captured_graph.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t most);

namespace tutti {
namespace {

using nlohmann::json;

constexpr std::int64_t kSmall = 1 << 16;  // values in a tensor

std::uint32_t crc_of(std::string_view text) {
  return static_cast<std::uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size()));
}

// The path of a model file in memory, whose tensors are zeros.
std::string as_model_file(std::string_view input) {
  json header;
  json checksums = json::object();
  std::int64_t end = 0;
  try {
    const json tensors = json::parse(input).at("tensors");
    for (const auto& [name, tensor] : tensors.items()) {
      if (!std::ranges::all_of(tensor.at(1), [](const json& n) { return n.is_number_unsigned(); })) reject("no shape");
      const auto shape = tensor.at(1).get<Shape>();
      if (std::ranges::any_of(shape, [](std::int64_t length) { return length < 0; })) reject("a negative length");
      const std::int64_t bytes = std::min(element_count(shape), kSmall) * (tensor.at(0) == "F32" ? 4 : 8);
      header[name] = {{"dtype", tensor[0]}, {"shape", shape}, {"data_offsets", {0, bytes}}};
      checksums[name] = crc_of(std::string(bytes, '\0'));
      end = std::max(end, bytes);
    }
  } catch (const json::exception&) {  // NOLINT(bugprone-empty-catch): the reader gets such a text too
  }
  header["__metadata__"] = {{"tutti_model", "1"},
                            {"graph", input},
                            {"checksum", std::to_string(crc_of(input))},
                            {"tensor_checksums", checksums.dump()}};
  const std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  const std::uint64_t length = text.size();
  const std::string content = std::string(reinterpret_cast<const char*>(&length), 8) + text + std::string(end, '\0');
  static const int descriptor = memfd_create("input", 0);
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, content.data(), content.size(), 0) != std::ssize(content)) {
    fail("the input cannot be stored");
  }
  return fmt::format("/proc/self/fd/{}", descriptor);
}

void run_if_small(const Graph& graph, const ParameterStore& state, std::size_t exchange_bytes, std::int64_t rows) {
  constexpr double kFewOperations = 1e7;
  const ArenaPlan arena = plan_arena(graph);
  if (std::max(arena.bytes, exchange_bytes) > 16 * kSmall || graph.flops(0) > kFewOperations) return;
  static SoloCommunicator communicator;
  static const std::unique_ptr<Device> device = cpu::make_device(communicator, {});
  Program program(graph, arena, *device);
  PerRegion<DeviceMemory> memory;
  RegionBases bases;
  for (const auto& [region, bytes] : {std::pair{Region::parameters, state.parameter_bytes()},
                                      {Region::gradients, state.parameter_bytes()},
                                      {Region::statistics, state.statistic_bytes()},
                                      {Region::tables, state.table_bytes()},
                                      {Region::frozen, state.frozen_bytes()},
                                      {Region::exchange, exchange_bytes},
                                      {Region::arena, arena.bytes},
                                      {Region::workspace, program.workspace_bytes()}}) {
    bases[region] = (memory[region] = device->allocate(bytes)).get();
    // Plain floats, but ids far out of range.
    std::fill_n(bases[region], bytes, std::byte{rows == 3 ? std::uint8_t{0x3E} : std::uint8_t{0}});
  }
  const ops::StepControl control{.samples = rows};
  device->upload(bases[Region::exchange], &control, sizeof control);
  program.bind(bases);
  program.run();
}

void build_and_run(const io::ModelFile& file, const io::FileGraph& source, std::int64_t rows, DType precision) {
  const bool training = &source == &file.train;
  const DType wide = master_dtype(precision);
  const ParameterStore state = captured_state(file, {}, precision);
  Graph graph;
  Place next{Region::exchange};
  const auto exchanged = [&](const TensorType& type) {
    return graph.add_tensor(
        type, {next.region, std::exchange(next.offset, next.offset + round_up(type.bytes(), kAlignment))});
  };
  const TensorId control = exchanged(ops::StepControl::type());
  CapturedGraph::Fields fields;
  for (const io::ModelFile::Field& field : file.fields) {
    fields[field.name] =
        exchanged({concatenate({rows}, field.sample), field.kind == io::ValueKind::real ? wide : DType::i32});
  }
  CapturedGraph model(file, source, state, graph, fields, rows, {training, precision, control});
  std::vector<TensorId> kept;
  kept.reserve(source.losses.size() + source.outputs.size() + 1);
  for (const io::FileGraph::Named& loss : source.losses) kept.push_back(model.loss(loss).tensor);
  for (const io::FileGraph::Named& output : source.outputs) kept.push_back(model.output(output));
  try {
    verify(graph);
  } catch (const std::runtime_error& error) {  // as a Model does
    reject("{}", error.what());
  }

  if (training) {
    ops::StridedBuilder builder(graph);
    const ops::Strided y = builder.whole(kept.at(0));
    kept.push_back(
        builder.dense(builder.reduce(math::Combine::sum, y, Shape(y.shape.size(), 1), wide).permuted({0}), wide));
    fuse_maps(graph, kept, MapFusion::before_differentiation);
    differentiate(graph, kept.back(), ops::StridedBuilder(graph).full({1}, 1, wide).tensor, false);
  }
  fuse(graph, {.kept = kept});
  keep_to_end(graph, kept);
  verify(graph);
  // A view can repeat a few values into a reduction of any length.
  const auto is_small = [&](const io::FileNode& node) { return element_count(node.shape(rows)) <= kSmall; };
  if (std::ranges::all_of(source.nodes, is_small)) run_if_small(graph, state, next.offset, rows);
}

void fuzz_model_file(std::string_view input) {
  const auto file = io::ModelFile::read(as_model_file(input));
  file->check_initial_weights();
  const std::uint32_t choice = crc_of(input);
  const std::int64_t rows = 1 + choice % 3;
  const DType precision = std::array{DType::f32, DType::f32, DType::bf16, DType::f64}.at(choice / 3 % 4);
  for (const io::FileGraph* graph : {&file->train, &file->predict, &file->evaluate}) {
    if (!graph->nodes.empty()) build_and_run(*file, *graph, rows, precision);
  }
}

// Changes a description so that it stays JSON, and often a graph that fits together.
class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void mutate(json& description) {
    json& nodes = description.at("graphs").at(below(4) == 0 ? "predict" : "train").at("nodes");
    if (!nodes.is_array() || nodes.empty()) return;
    const std::size_t index = below(nodes.size());
    json& node = nodes[index];
    const std::size_t choice = below(8);
    if (choice == 0) return change_everywhere(description, 2 + below(7), number());
    if (choice == 1) return insert_node(description["graphs"]["train"], below(index + 1));
    if (choice == 2) {
      node["op"] = below(4) == 0 ? pick(math::kCombineNames) : pick(math::kFunctionNames);
    } else if (choice == 3 && index > 0) {
      node.at("inputs")[below(3)] = below(index);
    } else {
      change(choice == 4 ? description : node);
    }
  }

 private:
  std::size_t below(std::size_t end) { return random_() % end; }
  template <class List>
  List::value_type pick(const List& list) {
    return list[below(list.size())];
  }

  json number() {
    static const json odd =
        json::parse(R"([-1, -6, 0.5, 12, 24, 48, 65536, 16777217, 2147483647, 4294967296, 1e300, true,
      70368744177664, -70368744177664, 9223372036854775807, {"n": [0, 1, 0]}, {"n": [1, 2, 1]}, {"n": [-1, 1, 0]}])");
    return below(2) == 0 ? json(below(7)) : pick(odd);
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  void change(json& value) {
    if (value.is_string()) {
      value = pick(std::array{"float",     "int",     "bool", "table", "frozen", "statistic", "buffer",
                              "parameter", "x",       "gain", "view",  "cast",   "detach",    "concat",
                              "matmul",    "softmax", "sum",  "max",   "gru",    "nan"});
    } else if (!value.is_structured() || value.empty()) {
      value = number();
    } else if (const auto item = std::next(value.begin(), static_cast<int>(below(value.size()))); below(8) > 0) {
      change(*item);
    } else if (value.is_array() && below(2) == 0) {
      value.insert(item, json(*item));
    } else {
      value.erase(item);
    }
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  static void change_everywhere(json& value, const json& from, const json& to) {
    if (value == from) value = to;
    if (!value.is_structured() || value == to) return;
    for (const auto& [key, item] : value.items()) {
      if (key != "inputs" && key != "node" && key != "sum" && key != "count") change_everywhere(item, from, to);
    }
  }

  // Puts a function or a view of a node after it, which most of its readers then take instead.
  void insert_node(json& graph, std::size_t index) {
    json& nodes = graph.at("nodes");
    json added{{"op", pick(math::kFunctionNames)},
               {"inputs", {index}},
               {"shape", nodes.at(index).at("shape")},
               {"dtype", pick(std::array{"float", "float", "float", "int", "bool"})}};
    if (below(2) == 0) added["inputs"].push_back(below(index + 1));
    if (below(2) == 0) {
      added.update({{"op", "view"}, {"inputs", {index}}, {"offset", below(3)}, {"strides", json::array()}});
      for (std::size_t axis = 0; axis < added["shape"].size(); ++axis)
        added["strides"].push_back(pick(std::array{0, 1, 1, 2, 3, 6, -1}));
    }
    const auto move_on = [&](json& reference) {
      if (!reference.is_number_unsigned()) return;
      const auto earlier = reference.get<std::size_t>();
      if (earlier > index || (earlier == index && below(4) > 0)) reference = earlier + 1;
    };
    for (json& node : nodes) std::ranges::for_each(node.at("inputs"), move_on);
    for (json& loss : graph.at("losses"))
      std::ranges::for_each(std::array{"sum", "count"}, [&](auto key) { move_on(loss.at(key)); });
    nodes.insert(nodes.begin() + static_cast<std::ptrdiff_t>(index) + 1, added);
  }

  std::mt19937 random_;
};

}  // namespace
}  // namespace tutti

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    tutti::fuzz_model_file({data, size});
  } catch (const tutti::InputError& error) {
    if (*error.what() == 0) tutti::fail("a refusal does not say why");
  }
  return 0;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most, unsigned seed) {
  if (seed % 16 == 0) return LLVMFuzzerMutate(data, size, most);
  try {
    nlohmann::json description = nlohmann::json::parse(data, data + size);
    tutti::Mutator(seed).mutate(description);
    const std::string text = description.dump();
    return text.size() <= most ? text.copy(data, most) : size;
  } catch (const nlohmann::json::exception&) {
    return LLVMFuzzerMutate(data, size, most);
  }
}
