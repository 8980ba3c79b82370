#include "trainer/run/output/saved_tensors.h"

#include <fmt/core.h>

#include "runtime/ops/loss_scale.h"
#include "trainer/compile/sparse_tables.h"

namespace tutti {
namespace {

// A slash would start a group.
std::string escaped(const std::string& name) {
  std::string text;
  for (const char c : name) text += c == '/' || c == '%' ? fmt::format("%{:02X}", c) : std::string(1, c);
  return text;
}

SavedTensor saved(std::string name, const TensorType& type, Place place) {
  return {{std::move(name), type, place, {}, {}}};
}

void add_optimizer_state(const RunSpec& spec, const TrainingPlan& plan, const StateTensor& tensor,
                         std::vector<SavedTensor>& list) {
  const ReplicaLayout& layout = plan.layout;
  const std::string group = "optimizer/" + escaped(tensor.name) + "/";
  if (tensor.place.region == Region::tables && plan.bytes[Region::table_moments] > 0) {
    const Tensor both = table_moments({tensor.type, tensor.place});
    list.push_back(saved(group + "exp_avg_and_sq", both.type, both.place));
  }
  if (tensor.place.region != Region::parameters) return;
  for (int i = 0; i < math::moment_count(spec.optimizer.rule); ++i) {
    list.push_back(saved(group + math::facts_of(spec.optimizer.rule.kind).moment_names.at(i), tensor.type,
                         {Region::moments, i * layout.flat_bytes() + tensor.place.offset}));
    if (spec.sync.averages_change()) list.back().merge_scale = 1.0 / layout.place.ranks;
  }
}

void add_sync_state(const SyncSpec& sync, const ReplicaLayout& layout, std::vector<SavedTensor>& list) {
  const auto add = [&](const StateTensor& tensor, const std::string& what, Place place) {
    list.push_back(saved("sync/" + escaped(tensor.name) + "/" + what, tensor.type, place));
    list.back().is_optional = true;
  };
  for (const StateTensor& tensor : layout.state.tensors()) {
    if (!layout.velocity || tensor.place.region != Region::parameters) continue;
    add(tensor, "outer_velocity", {Region::sync, layout.velocity->offset + tensor.place.offset});
  }
  if (!layout.low_rank) return;
  for (const StateTensor& factor : layout.low_rank->factors()) {
    add(factor, fmt::format("factor_{}", sync.factor_rank), factor.place);
  }
  const bool of_gradients = sync.average == Average::gradients;
  for (const StateTensor& residual : layout.low_rank->residuals()) {
    add(residual, of_gradients ? "gradient_residual" : "change_residual", residual.place);
    // A gradient's scale follows the size of a share, and so the rank count.
    list.back().merge_scale = of_gradients ? layout.gradient_divisor() : 1;
  }
}

}  // namespace

std::string weights_name(const std::string& tensor) { return "weights/" + escaped(tensor); }

std::vector<SavedTensor> saved_tensors(const RunSpec& spec, const TrainingPlan& plan) {
  std::vector<SavedTensor> list;
  for (const StateTensor& tensor : plan.layout.state.tensors()) {
    list.push_back(saved(weights_name(tensor.name), tensor.type, tensor.place));
    add_optimizer_state(spec, plan, tensor, list);
  }
  add_sync_state(spec.sync, plan.layout, list);
  if (const std::optional<Place> place = plan.layout.loss_scale) {
    SavedTensor& scale = list.emplace_back(saved("loss_scale", ops::LossScale::type(), *place));
    scale.is_optional = true;
    if (spec.sync.average == Average::parameters) scale.merge_scale = 1.0 / plan.layout.place.ranks;
  }
  return list;
}

}  // namespace tutti
