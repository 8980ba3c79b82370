#include "runtime/exec/arena.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/base/range.h"
#include "runtime/passes/usage.h"

namespace tutti {
namespace {

// Memory that a chain of tensors holds from one node to another.
struct Block {
  std::size_t bytes;
  std::size_t first_use;
  std::size_t last_use;
  std::size_t offset = 0;
};

struct Blocks {
  std::vector<Block> list;
  std::map<TensorId, std::size_t> of_storage;
};

bool can_overwrite_input(const Graph& graph, const Usage& usage, std::size_t index) {
  const Node& node = graph.nodes()[index];
  if (!node.op->works_in_place()) return false;
  if (size_of(graph.type(node.inputs[0]).dtype) != size_of(graph.type(node.outputs[0]).dtype)) return false;
  const TensorId storage = usage[node.inputs[0]].storage;
  const auto shares_storage = [&](TensorId id) { return id != kNoTensor && usage[id].storage == storage; };
  return graph.tensor(storage).place.region == Region::arena && usage[storage].last_use == index &&
         std::ranges::count_if(node.inputs, shares_storage) == 1;
}

Blocks find_blocks(const Graph& graph, const Usage& usage) {
  Blocks blocks;
  for (std::size_t index = 0; index < graph.nodes().size(); ++index) {
    const Node& node = graph.nodes()[index];
    for (const TensorId id : node.outputs) {
      if (id == kNoTensor || usage[id].storage != id || usage[id].producer != index) continue;
      if (graph.tensor(id).place.region != Region::arena) continue;
      if (id == node.outputs[0] && can_overwrite_input(graph, usage, index)) {
        const std::size_t block = blocks.of_storage.at(usage[node.inputs[0]].storage);
        blocks.of_storage[id] = block;
        blocks.list[block].last_use = usage[id].last_use;
      } else {
        blocks.of_storage[id] = blocks.list.size();
        blocks.list.push_back({round_up(graph.type(id).bytes(), kAlignment), index, usage[id].last_use});
      }
    }
  }
  return blocks;
}

// Largest first, each at the lowest offset that is free for its whole life.
std::size_t assign_offsets(std::vector<Block>& blocks) {
  std::vector<Block*> by_size;
  by_size.reserve(blocks.size());
  for (Block& block : blocks) by_size.push_back(&block);
  std::ranges::sort(by_size,
                    [](const Block* a, const Block* b) { return a->bytes != b->bytes ? a->bytes > b->bytes : a < b; });

  std::vector<Block> by_offset;
  std::size_t total = 0;
  for (Block* block : by_size) {
    for (const Block& other : by_offset) {
      if (other.offset >= block->offset + block->bytes) break;
      if (other.first_use <= block->last_use && block->first_use <= other.last_use) {
        block->offset = std::max(block->offset, other.offset + other.bytes);
      }
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, block->offset, {}, &Block::offset), *block);
    total = std::max(total, block->offset + block->bytes);
  }
  return total;
}

}  // namespace

ArenaPlan plan_arena(const Graph& graph) {
  const Usage usage(graph);
  Blocks blocks = find_blocks(graph, usage);
  ArenaPlan plan{{}, assign_offsets(blocks.list)};
  for (TensorId id = 0; std::cmp_less(id, graph.tensor_count()); ++id) {
    const TensorId storage = usage[id].storage;
    Place place = graph.tensor(storage).place;
    if (const auto block = blocks.of_storage.find(storage); block != blocks.of_storage.end()) {
      place.offset = blocks.list[block->second].offset;
    } else if (place.region == Region::arena && usage[id].reads > 0) {
      fail("tensor {} is read, but has neither a producer nor a fixed place", id);
    }
    plan.places.push_back(place);
  }
  return plan;
}

}  // namespace tutti
