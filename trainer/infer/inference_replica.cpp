#include "trainer/infer/inference_replica.h"

#include <cstring>
#include <set>

#include "runtime/base/error.h"
#include "runtime/ops/control.h"
#include "runtime/ops/layout.h"

namespace tutti {
namespace {

std::size_t exchange_bytes(const InferenceGraph& graph) {
  const Tensor& last = graph.graph.tensor(graph.inputs.back());
  return last.place.offset + last.type.bytes();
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

std::size_t replica_bytes(const InferenceModel& model, const Device& device, std::int64_t room) {
  room = std::max(room, model.least_rows());
  const InferenceGraph graph = model.graph(device.traits().is_host, room, room);
  return plan_arena(graph.graph).bytes + exchange_bytes(graph);
}

InferenceReplica::InferenceReplica(const InferenceWeights& weights, Device& device,
                                   const std::vector<std::int64_t>& rooms, const std::vector<bool>& as_bytes)
    : device_(device),
      is_host_(device.traits().is_host),
      bases_(weights.bases()),
      control_(device.allocate_pinned(sizeof(ops::StepControl))),
      done_(device.make_event()) {
  std::set<std::int64_t> sizes;
  for (const std::int64_t room : rooms) sizes.insert(std::max(room, weights.model().least_rows()));
  const std::int64_t most = *sizes.rbegin();
  PerRegion<std::size_t> bytes;
  for (const std::int64_t size : sizes) {
    const InferenceGraph graph = weights.model().graph(is_host_, size, most, as_bytes);
    const ArenaPlan arena = plan_arena(graph.graph);
    SizedProgram& sized = programs_.try_emplace(size, graph.graph, arena, device).first->second;
    bytes[Region::arena] = std::max(bytes[Region::arena], arena.bytes);
    bytes[Region::workspace] = std::max(bytes[Region::workspace], sized.program.workspace_bytes());
    for (const auto& [tensor, mask, count] : graph.outputs) {
      for (const TensorId id : {tensor, mask}) {
        sized.results.push_back(id == kNoTensor ? Place{} : arena.places[id]);
        if (size == most) results_.push_back(make_port(graph.graph, id, most));
      }
    }
    if (size < most) continue;
    for (const TensorId id : graph.inputs) inputs_.push_back(make_port(graph.graph, id, most));
    bytes[Region::exchange] = exchange_bytes(graph);
  }
  for (const Region region : {Region::arena, Region::workspace, Region::exchange}) {
    bases_[region] = memory_.emplace_back(device.allocate(bytes[region])).get();
  }
  for (auto& [size, sized] : programs_) sized.program.bind(bases_);
  for (Port& input : inputs_) {
    if (is_host_) input.rows.data = bases_[Region::exchange] + input.offset;
  }
}

InferenceReplica::Port InferenceReplica::make_port(const Graph& graph, TensorId id, std::int64_t room) {
  if (id == kNoTensor) return {};
  Port port{{nullptr, graph.type(id).bytes() / room}, nullptr, graph.tensor(id).place.offset};
  if (!is_host_) port.staging = device_.allocate_pinned(graph.type(id).bytes());
  port.rows.data = port.staging.get();
  return port;
}

void InferenceReplica::run(std::int64_t samples, std::int64_t first_sample) {
  const auto found = programs_.lower_bound(samples);
  if (samples < 1 || found == programs_.end()) fail("a replica with room for {} samples got {}", room(), samples);
  auto& [size, sized] = *found;
  const ops::StepControl control{.samples = samples, .first_sample = first_sample};
  std::memcpy(control_.get(), &control, sizeof control);
  device_.copy(Queue::compute, bases_[Region::exchange], control_.get(), sizeof control);
  for (const auto& [rows, staging, offset] : inputs_) {
    // Padding must be finite, and as ids within the table.
    std::ranges::fill(rows.first(size).subspan(rows.row_bytes * samples), std::byte{});
    if (!is_host_) device_.copy(Queue::compute, bases_[Region::exchange] + offset, rows.data, rows.row_bytes * size);
  }
  sized.program.run();
  for (std::size_t index = 0; index < results_.size(); ++index) {
    Rows& rows = results_[index].rows;
    if (rows.row_bytes == 0) continue;
    std::byte* source = bases_[sized.results[index].region] + sized.results[index].offset;
    if (is_host_) rows.data = source;
    if (!is_host_) device_.copy(Queue::compute, rows.data, source, rows.row_bytes * samples);
  }
  done_->record(Queue::compute);
  done_->wait();
}

}  // namespace tutti
