#include "runtime/graph/print.h"

#include <fmt/core.h>

#include <array>

#include "runtime/base/text.h"

namespace tutti {
namespace {

constexpr std::array kRegionNames{"arena",    "workspace", "parameters",    "gradients", "moments", "statistics",
                                  "exchange", "tables",    "table_moments", "touched",   "frozen",  "sync"};
static_assert(kRegionNames.size() == kRegionCount);

std::string name_of(const Graph& graph, TensorId id) {
  if (id == kNoTensor) return "_";
  const Place& place = graph.tensor(id).place;
  if (place.region == Region::arena) return fmt::format("%{}", id);
  return fmt::format("%{}@{}+{}", id, kRegionNames.at(static_cast<std::size_t>(place.region)), place.offset);
}

std::vector<std::string> tags_of(const Node& node) {
  const Effects effects = node.op->effects();
  std::vector<std::string> tags;
  if (!node.layer.empty()) tags.push_back("layer " + node.layer);
  if (node.is_backward) tags.emplace_back("backward");
  if (node.is_aside) tags.emplace_back("side queue");
  if (effects.random) tags.emplace_back("random");
  if (effects.stateful) tags.emplace_back("stateful");
  if (effects.collective) tags.emplace_back("collective");
  return tags;
}

}  // namespace

std::string to_string(const Graph& graph, const Node& node) {
  std::vector<std::string> outputs;
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const TensorId id = node.outputs[i];
    outputs.push_back(fmt::format("{}{}", node.adds_to(i) ? "+" : "", name_of(graph, id)));
    if (id != kNoTensor) outputs.back() += fmt::format(" {}", to_string(graph.type(id)));
  }
  std::vector<std::string> inputs;
  inputs.reserve(node.inputs.size());
  for (const TensorId id : node.inputs) inputs.push_back(name_of(graph, id));
  std::vector<std::string> settings = node.op->describe();
  std::erase(settings, "");

  std::string line = outputs.empty() ? "" : join(outputs) + " = ";
  line += node.op->name();
  if (!settings.empty()) line += fmt::format("{{{}}}", join(settings));
  line += fmt::format("({})", join(inputs));
  if (const std::vector<std::string> tags = tags_of(node); !tags.empty()) line += fmt::format("  # {}", join(tags));
  return line;
}

std::string to_string(const Graph& graph) {
  const std::size_t digits = std::to_string(graph.nodes().size()).size();
  std::string text;
  for (std::size_t index = 0; index < graph.nodes().size(); ++index) {
    text += fmt::format("{:>{}}  {}\n", index, digits, to_string(graph, graph.nodes()[index]));
  }
  return text;
}

}  // namespace tutti
