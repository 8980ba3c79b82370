#include "runtime/passes/fuse_maps.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/layer_norm.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/map.h"
#include "runtime/passes/rewriter.h"
#include "runtime/passes/usage.h"

namespace tutti {
namespace {

using math::Function;
using ops::Map;

Function function_of(math::ActivationKind kind) {
  const auto* const name = std::ranges::find(math::kFunctionNames, std::string_view(math::name_of(kind)));
  return static_cast<Function>(name - math::kFunctionNames.begin());
}

// The Map that does the same as a node, if there is one.
std::optional<Map> as_map(const Graph& graph, const Node& node) {
  if (const auto* map = node.as<Map>()) return *map;
  ops::ExpressionBuilder builder;
  std::optional<ops::Term> result;
  if (const auto* activation = node.as<ops::Activation>()) {
    result = call(function_of(activation->kind), builder.input(0));
  } else if (const auto* gradient = node.as<ops::ActivationGradient>()) {
    result = chain_rule(function_of(gradient->kind), {builder.input(1)}, builder.input(1), 0, builder.input(0));
  } else if (node.as<ops::Sum>() != nullptr && node.inputs.size() <= 2) {
    result = node.inputs.size() == 1 ? builder.input(0) : builder.input(0) + builder.input(1);
  }
  if (!result) return std::nullopt;
  const TensorType& type = graph.type(node.outputs[0]);
  Map map;
  map.shape = {type.count()};
  map.output = ops::dense_access(map.shape);
  map.inputs.assign(node.inputs.size(), map.output);
  map.expression = builder.finish(*result);
  map.in_doubles = type.dtype == DType::f64;
  return map;
}

struct MapNode {
  Map map;
  std::vector<TensorId> operands;
};

// `reader` with `writer`'s expression in place of one input.
std::optional<MapNode> inlined(MapNode reader, std::size_t input, const MapNode& writer) {
  Map& map = reader.map;
  const auto composition = ops::Composition::find(map.shape, map.inputs[input], writer.map.shape);
  if (!composition) return std::nullopt;
  for (ops::Access* access : map.accesses()) *access = composition->refine(*access);
  map.shape = composition->shape();
  ops::ExpressionBuilder builder;
  const auto move_leaf = [&](std::size_t at) -> std::optional<ops::Term> {
    const ops::Instruction& leaf = writer.map.expression[at];
    if (leaf.function == Function::position) {
      map.positions.push_back(composition->reach(writer.map.positions[leaf.index()]));
      return builder.position(map.positions.size() - 1);
    }
    if (leaf.function != Function::input) return std::nullopt;
    map.inputs.push_back(composition->reach(writer.map.inputs[leaf.index()]));
    reader.operands.push_back(writer.operands[leaf.index()]);
    return builder.input(map.inputs.size() - 1);
  };
  const ops::Term value = builder.include(writer.map.expression, move_leaf).back();
  const auto take_value = [&](std::size_t at) {
    const ops::Instruction& leaf = map.expression[at];
    return leaf.function == Function::input && leaf.index() == input ? std::optional(value) : std::nullopt;
  };
  map.expression = builder.finish(builder.include(map.expression, take_value).back());
  reader.map = static_cast<const Map&>(*normalised(map, reader.operands));
  const auto is_sound = [&](const ops::Access& access) { return is_free_of_overlap(map.shape, access); };
  return std::ranges::all_of(map.inputs, is_sound) && is_sound(map.output) ? std::optional(reader) : std::nullopt;
}

void drop_unread_maps(Graph& graph, std::span<const TensorId> kept) {
  std::vector<bool> is_read(graph.tensor_count());
  for (const TensorId id : kept) is_read[id] = true;
  for (Node& node : graph.nodes() | std::views::reverse) {
    const bool may_go = node.op->is_view() || as_map(graph, node);
    if (may_go && !is_read[node.outputs[0]] && graph.tensor(node.outputs[0]).place.region == Region::arena) node = {};
    for (const TensorId id : node.inputs) {
      if (id != kNoTensor) is_read[id] = true;
    }
  }
  std::erase_if(graph.nodes(), [](const Node& node) { return node.op == nullptr; });
}

// It counts on each tensor in the arena having one writer.
class MapFuser {
 public:
  MapFuser(Graph& graph, std::span<const TensorId> kept, MapFusion stage)
      : graph_(graph), stage_(stage), tensors_(graph.tensor_count()) {
    for (TensorId id = 0; id < std::ssize(tensors_); ++id) tensors_[id].storage = id;
    for (const Node& node : graph.nodes()) {
      if (node.op->is_view() && (stage == MapFusion::final || node.op->is_differentiable(0))) {
        tensors_[node.outputs[0]].storage = tensors_[node.inputs[0]].storage;
        continue;
      }
      count_reader(node.inputs, 1);
      if (const Map* own = node.as<Map>()) {
        if (own->rest == Map::Rest::base) facts(node.inputs[0]).is_overwritten = true;
        facts(node.outputs[0]).is_partial =
            own->can_accumulate() && place_count(own->shape, own->output) < graph.type(node.outputs[0]).count();
      }
      const std::optional<Map> map = as_map(graph, node);
      for (const TensorId id : std::span(node.inputs).first(map ? map->first_input() : node.inputs.size())) {
        if (id != kNoTensor) facts(id).stays = true;
      }
    }
    for (const TensorId id : kept) facts(id).stays = true;
  }

  void fuse_into(Node& node) {
    const std::optional<Map> map = as_map(graph_, node);
    // The gradient of a slice is better added straight to the other term, which a later rule sees to.
    if (!map || (node.as<ops::Sum>() != nullptr && facts(node.inputs.back()).is_partial)) return;
    MapNode reader{*map, node.inputs};
    for (TensorId& id : std::span(reader.operands).subspan(map->first_input())) id = tensors_[id].storage;
    for (std::size_t input = 0; input < reader.map.inputs.size();) {
      std::optional<MapNode> fused = try_input(reader, input++);
      if (!fused) continue;
      count_reader(fused->operands, 1);
      count_reader(reader.operands, -1);
      reader = std::move(*fused);
      node.op = make_op<Map>(reader.map);
      node.inputs = reader.operands;
      input = 0;
    }
    const TensorId y = node.outputs[0];
    // What changes within the step is read where it stands.
    const auto may_change = [&](TensorId id) {
      return graph_.tensor(id).place.region == Region::statistics ||
             (facts(id).is_overwritten && graph_.type(y).count() < graph_.type(id).count());
    };
    if (graph_.tensor(y).place.region == Region::arena && reader.map.is_elementwise(graph_.type(y)) &&
        reader.map.output == ops::dense_access(reader.map.shape) && std::ranges::none_of(reader.operands, may_change)) {
      facts(y).writer = std::move(reader);
    }
  }

 private:
  struct Facts {
    TensorId storage = kNoTensor;
    int readers = 0;
    bool stays = false;           // something needs it in memory
    bool is_partial = false;      // its writer leaves zeros in part of it
    bool is_overwritten = false;  // in part, and best where it lies
    std::optional<MapNode> writer;
  };

  Facts& facts(TensorId id) { return tensors_[tensors_[id].storage]; }

  void count_reader(std::vector<TensorId> inputs, int change) {
    std::erase(inputs, kNoTensor);
    for (TensorId& id : inputs) id = tensors_[id].storage;
    for (const TensorId id : std::set(inputs.begin(), inputs.end())) {
      Facts& input = tensors_[id];
      input.readers += change;
      if (input.readers == 0 && !input.stays && input.writer) count_reader(input.writer->operands, -1);
    }
  }

  std::optional<MapNode> try_input(const MapNode& reader, std::size_t input) {
    const TensorId id = reader.operands[reader.map.first_input() + input];
    const Facts& source = facts(id);
    if (!source.writer) return std::nullopt;
    const Map& writer = source.writer->map;
    const ops::Instruction& root = writer.expression.back();
    // A constant gets its tensor's rounding, and so suits floats and doubles alike.
    if (root.function == Function::constant)
      return inlined(reader, input, rounded(*source.writer, graph_.type(id).dtype));
    if (writer.in_doubles != reader.map.in_doubles) return std::nullopt;

    const bool is_exact = std::ranges::all_of(writer.expression, math::is_cheap, &ops::Instruction::function);
    const auto large_inputs = std::ranges::count_if(writer.inputs, [&](const ops::Access& access) {
      return 2 * place_count(writer.shape, access) > element_count(writer.shape);
    });
    constexpr std::size_t kLongestRepeated = 6;
    const bool is_cheap = is_exact && large_inputs <= 1 && writer.expression.size() <= kLongestRepeated;
    const bool is_only_read = source.readers == 1 && std::ranges::count(reader.operands, id) == 1;
    const bool is_broadcast = place_count(reader.map.shape, reader.map.inputs[input]) < element_count(reader.map.shape);
    if (source.stays || (!is_only_read && !is_cheap) || (is_broadcast && writer.expression.size() > 1)) {
      return std::nullopt;
    }
    // The gradient of an extreme looks for it among the values, and must find the same bits.
    if (reader.map.combine != math::Combine::sum && !is_exact) return std::nullopt;
    std::optional<MapNode> fused = inlined(reader, input, *source.writer);
    return fused && is_small(fused->map) ? fused : std::nullopt;
  }

  static MapNode rounded(MapNode constant, DType dtype) {
    double& value = constant.map.expression.back().number;
    if (dtype == DType::i32) value = math::stored_as<std::int32_t>(value);
    if (dtype == DType::u8) value = math::stored_as<std::uint8_t>(value);
    if (dtype == DType::f32) value = math::stored_as<float>(value);
    return constant;
  }

  // A gradient has up to three more inputs, and many more instructions.
  [[nodiscard]] bool is_small(const Map& map) const {
    const bool is_final = stage_ == MapFusion::final;
    return map.inputs.size() <= (is_final ? Map::kMostInputs : 6) && map.expression.size() <= (is_final ? 64 : 20) &&
           map.positions.size() <= Map::kMostPositions && map.shape.size() <= Map::kMostAxes;
  }

  Graph& graph_;
  MapFusion stage_;
  std::vector<Facts> tensors_;
};

// The planner lets an op overwrite only its first input, so one that ends here goes first.
void choose_inputs_to_overwrite(Graph& graph, std::span<const TensorId> kept) {
  const Usage usage(graph, kept);
  for (std::size_t index = 0; index < graph.nodes().size(); ++index) {
    Node& node = graph.nodes()[index];
    const Map* map = node.as<Map>();
    if (map == nullptr || !map->is_elementwise(graph.type(node.outputs[0]))) continue;
    for (std::size_t input = 0; input < map->inputs.size(); ++input) {
      const TensorId storage = usage[node.inputs[input]].storage;
      const auto& [type, place, gradient] = graph.tensor(storage);
      const TensorType& y = graph.type(node.outputs[0]);
      if (map->inputs[input] != map->output || type.dtype != y.dtype || type.count() != y.count() ||
          place.region != Region::arena || usage[storage].last_use != index) {
        continue;
      }
      Map changed = *map;
      changed.may_overwrite_first = true;
      std::swap(changed.inputs[0], changed.inputs[input]);
      std::swap(node.inputs[0], node.inputs[input]);
      for (ops::Instruction& leaf : changed.expression) {
        if (leaf.function != Function::input || (leaf.index() != 0 && leaf.index() != input)) continue;
        leaf.number = static_cast<double>(input - leaf.index());
      }
      node.op = make_op<Map>(std::move(changed));
      break;
    }
  }
}

// Under mixed precision, a layer norm on an fp32 residual stream writes the next product's 16 bits itself.
void narrowing_into_layer_norm(Rewriter& rewriter, Node& cast) {
  Graph& graph = rewriter.graph();
  const auto* map = cast.as<Map>();
  if (map == nullptr || map->expression.size() != 1 || map->inputs.size() != 1 || cast.accumulates.any()) return;
  const TensorType wide = graph.type(cast.inputs[0]);
  const TensorType narrow = graph.type(cast.outputs[0]);
  Node* const norm = rewriter.sole_feeder(cast.inputs[0]);
  if (norm == nullptr || norm->as<ops::LayerNorm>() == nullptr || norm->outputs[0] != cast.inputs[0] ||
      wide.dtype != DType::f32 || !is_half(narrow.dtype) || !map->is_elementwise(wide) ||
      !map->is_elementwise(narrow) || map->inputs[0] != map->output ||
      graph.tensor(cast.outputs[0]).place.region != Region::arena) {
    return;
  }
  // Not through the rewriter, whose fused nodes have no gradient.
  norm->op = make_op<ops::LayerNorm>(norm->as<ops::LayerNorm>()->eps, narrow.dtype);
  norm->outputs[0] = cast.inputs[0] = graph.add_tensor(wide.with(narrow.dtype));
  cast.op = make_op<ops::View>();
}

}  // namespace

void fuse_maps(Graph& graph, std::span<const TensorId> kept, MapFusion stage) {
  if (std::ranges::none_of(graph.nodes(), &Node::as<Map>)) return;
  drop_unread_maps(graph, kept);
  Rewriter::apply(narrowing_into_layer_norm, graph, kept);
  MapFuser fuser(graph, kept, stage);
  for (Node& node : graph.nodes()) fuser.fuse_into(node);
  drop_unread_maps(graph, kept);
  if (stage == MapFusion::final) choose_inputs_to_overwrite(graph, kept);
}

void decompose(Graph& graph) {
  for (Node& node : std::exchange(graph.nodes(), {})) {
    graph.enter_layer(node.layer);
    if (!node.op->decompose(graph, node)) graph.nodes().push_back(std::move(node));
  }
}

}  // namespace tutti
