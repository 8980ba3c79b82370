#include "trainer/compile/saved_tensor.h"

#include <fmt/core.h>

#include "runtime/ops/loss_scale.h"
#include "trainer/compile/training_plan.h"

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

}  // namespace

std::string weights_name(const std::string& tensor) { return "weights/" + escaped(tensor); }

SavedTensor sync_state(const StateTensor& tensor, const std::string& what, Place place) {
  SavedTensor state = saved("sync/" + escaped(tensor.name) + "/" + what, tensor.type, place);
  state.is_optional = true;
  return state;
}

std::vector<SavedTensor> saved_tensors(const TrainingPlan& plan) {
  std::vector<SavedTensor> list;
  for (const StateTensor& tensor : plan.layout.state.tensors()) {
    list.push_back(saved(weights_name(tensor.name), tensor.type, tensor.place));
    add_optimizer_state(plan.spec(), plan, tensor, list);
  }
  plan.sync->list_state(plan.layout, list);
  if (const std::optional<Place> place = plan.layout.loss_scale) {
    SavedTensor& scale = list.emplace_back(saved("loss_scale", ops::LossScale::type(), *place));
    scale.is_optional = true;
    if (plan.sync->steps_alone()) scale.merge_scale = 1.0 / plan.layout.place.ranks;
  }
  return list;
}

}  // namespace tutti
