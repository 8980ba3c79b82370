#include "runtime/exec/traffic.h"

#include <algorithm>

#include "runtime/ops/embedding.h"
#include "runtime/ops/last_step.h"
#include "runtime/ops/map.h"
#include "runtime/ops/rearrange.h"
#include "runtime/ops/update.h"

namespace tutti {
namespace {

// Only the places that it reaches, unless it clears the rest.
double map_traffic(const Graph& graph, const Node& node, const ops::Map& map) {
  const auto reached = [&](TensorId id, const ops::Access& access) {
    return static_cast<double>(ops::place_count(map.shape, access) * size_of(graph.type(id).dtype));
  };
  double bytes = (node.adds_to(0) ? 2 : 1) * reached(node.outputs[0], map.output);
  if (map.rest == ops::Map::Rest::zero && !node.adds_to(0))
    bytes = static_cast<double>(graph.type(node.outputs[0]).bytes());
  for (std::size_t i = 0; i < map.inputs.size(); ++i)
    bytes += reached(node.inputs[map.first_input() + i], map.inputs[i]);
  return bytes;
}

}  // namespace

double traffic_bytes(const Graph& graph, const Node& node) {
  if (const auto* map = node.as<ops::Map>()) return map_traffic(graph, node, *map);
  const auto bytes = [&](TensorId id) { return id == kNoTensor ? 0 : static_cast<double>(graph.type(id).bytes()); };
  const auto rows_of = [&](TensorId table, TensorId ids) {
    if (table == kNoTensor) return 0.0;
    const double part = static_cast<double>(graph.type(ids).count()) / static_cast<double>(graph.shape(table)[0]);
    return bytes(table) * std::min(part, 1.0);
  };
  const std::vector<TensorId>& in = node.inputs;
  const std::vector<TensorId>& out = node.outputs;
  double read = 0;
  double written = 0;
  for (const TensorId id : in) read += bytes(id);
  for (const TensorId id : out) written += bytes(id);
  if (node.op->effects().collective) return written;

  if (node.as<ops::Embedding>() != nullptr || node.as<ops::PackRows>() != nullptr) {
    const std::size_t table = node.as<ops::Embedding>() != nullptr ? ops::Embedding::kTable : 0;
    return read - bytes(in[table]) + rows_of(in[table], in[1 - table]) + written;
  }
  if (node.as<ops::TouchedRows>() != nullptr) return read - bytes(in[ops::TouchedRows::kTable]) + written;
  if (const auto* update = node.as<ops::UpdateRows>()) {
    for (const TensorId table : out) read += 2 * rows_of(table, in[ops::UpdateRows::kIds]);
    return read / update->parts;
  }
  if (node.as<ops::ScatterRows>() != nullptr && node.accumulates[0]) return read + 2 * rows_of(out[0], in[1]);
  if (node.as<ops::UnpackRows>() != nullptr || node.as<ops::KeepStep>() != nullptr) return read + bytes(in[0]);
  if (node.as<ops::Slice>() != nullptr || node.as<ops::LastStep>() != nullptr) return 2 * written;
  if (node.as<ops::Update>() != nullptr) return read + 2 * written;
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (node.adds_to(i)) read += bytes(out[i]);
  }
  return read + written;
}

}  // namespace tutti
