#include "trainer/compile/saved_tensor.h"

#include <fmt/core.h>

#include "runtime/ops/loss_scale.h"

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

}  // namespace

std::string weights_name(const std::string& tensor) { return "weights/" + escaped(tensor); }

std::string ema_name(const std::string& tensor) { return "ema/" + escaped(tensor); }

std::string scored_name(const io::CheckpointReader& checkpoint, const std::string& tensor) {
  return checkpoint.contains(ema_name(tensor)) ? ema_name(tensor) : weights_name(tensor);
}

SavedTensor optimizer_state(const StateTensor& tensor, const std::string& what, const Tensor& state) {
  return saved("optimizer/" + escaped(tensor.name) + "/" + what, state.type, state.place);
}

SavedTensor sync_state(const StateTensor& tensor, const std::string& what, Place place) {
  SavedTensor state = saved("sync/" + escaped(tensor.name) + "/" + what, tensor.type, place);
  state.is_optional = true;
  return state;
}

}  // namespace tutti
