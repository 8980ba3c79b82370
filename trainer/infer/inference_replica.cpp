#include "trainer/infer/inference_replica.h"

#include <cstring>

#include "runtime/base/error.h"
#include "runtime/ops/control.h"
#include "runtime/ops/layout.h"

namespace tutti {
namespace {

// A view runs no kernel, but as the last reader it keeps a result's memory from being used again.
ArenaPlan plan_with_results(InferenceGraph& graph) {
  for (const TensorId id : {graph.output, graph.mask}) {
    if (id != kNoTensor) graph.graph.apply(make_op<ops::View>(), {id}, graph.graph.type(id));
  }
  return plan_arena(graph.graph);
}

}  // namespace

std::vector<std::int64_t> graded_rooms(std::int64_t most) {
  std::vector<std::int64_t> rooms;
  for (std::int64_t power = 1; power < most; power *= 2) {
    rooms.push_back(power);
    if (power > 1 && power + power / 2 < most) rooms.push_back(power + power / 2);
  }
  rooms.push_back(most);
  return rooms;
}

std::size_t replica_bytes(const InferenceModel& model, std::int64_t room) {
  InferenceGraph graph = model.graph(room);
  return plan_with_results(graph).bytes + graph.graph.type(graph.input).bytes();
}

InferenceReplica::SizedProgram::SizedProgram(const InferenceGraph& graph, const ArenaPlan& arena, Device& device)
    : program(graph.graph, arena, device),
      output(arena.places[graph.output]),
      mask(graph.mask == kNoTensor ? Place{} : arena.places[graph.mask]) {}

InferenceReplica::InferenceReplica(const InferenceWeights& weights, Device& device,
                                   const std::vector<std::int64_t>& rooms, GraphOptions options)
    : device_(device), is_host_(device.traits().is_host), bases_(weights.bases()), done_(device.make_event()) {
  PerRegion<std::size_t> bytes;
  for (const std::int64_t size : rooms) {
    InferenceGraph graph = weights.model().graph(size, options);
    const ArenaPlan arena = plan_with_results(graph);
    const Program& program = programs_.try_emplace(size, graph, arena, device).first->second.program;
    bytes[Region::arena] = std::max(bytes[Region::arena], arena.bytes);
    bytes[Region::workspace] = std::max(bytes[Region::workspace], program.workspace_bytes());
    input_bytes_ = graph.graph.type(graph.input).bytes() / size;
    output_bytes_ = graph.graph.type(graph.output).bytes() / size;
    mask_bytes_ = graph.mask == kNoTensor ? 0 : graph.graph.type(graph.mask).bytes() / size;
  }
  bytes[Region::exchange] = kInputOffset + input_bytes_ * room();
  for (const Region region : {Region::arena, Region::workspace, Region::exchange}) {
    bases_[region] = memory_.emplace_back(device.allocate(bytes[region])).get();
  }
  for (auto& [size, sized] : programs_) sized.program.bind(bases_);

  host_exchange_ = bases_[Region::exchange];
  if (is_host_) return;
  staged_exchange_ = device.allocate_pinned(bytes[Region::exchange]);
  staged_output_ = device.allocate_pinned(output_bytes_ * room());
  staged_mask_ = device.allocate_pinned(mask_bytes_ * room());
  host_exchange_ = staged_exchange_.get();
}

void InferenceReplica::run(std::int64_t samples) {
  const auto found = programs_.lower_bound(samples);
  if (samples < 1 || found == programs_.end()) fail("a replica with room for {} samples got {}", room(), samples);
  auto& [size, sized] = *found;
  const ops::StepControl control{.samples = samples};
  std::memcpy(host_exchange_, &control, sizeof control);
  // Padding must be finite, and as ids within the table.
  std::fill(input() + input_bytes_ * samples, input() + input_bytes_ * size, std::byte{});
  if (!is_host_) {
    device_.copy(Queue::compute, bases_[Region::exchange], host_exchange_, kInputOffset + input_bytes_ * size);
  }
  sized.program.run();
  output_ = fetch(sized.output, output_bytes_ * samples, staged_output_);
  if (mask_bytes_ > 0) mask_ = fetch(sized.mask, mask_bytes_ * samples, staged_mask_);
  done_->record(Queue::compute);
  done_->wait();
}

std::byte* InferenceReplica::fetch(Place place, std::size_t bytes, const DeviceMemory& staging) {
  std::byte* source = bases_[place.region] + place.offset;
  if (is_host_) return source;
  device_.copy(Queue::compute, staging.get(), source, bytes);
  return staging.get();
}

}  // namespace tutti
