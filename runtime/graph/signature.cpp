#include "runtime/graph/signature.h"

#include "runtime/base/error.h"
#include "runtime/graph/graph.h"

namespace tutti {
namespace {

const TensorType& type_of(const Graph& graph, std::span<const TensorId> ids, const char* side, std::size_t index,
                          std::size_t least_axes) {
  if (index >= ids.size() || ids[index] == kNoTensor) fail("{} {} is absent", side, index);
  const TensorType& type = graph.type(ids[index]);
  if (type.shape.size() < least_axes) {
    fail("{} {} is {}, but must have at least {} axes", side, index, to_string(type), least_axes);
  }
  return type;
}

}  // namespace

Slot optional(Slot slot) {
  slot.is_optional = true;
  return slot;
}

Slot any_shape(Slot slot) {
  slot.has_any_shape = true;
  return slot;
}

Slot updated(Slot slot) {
  slot.is_updated = true;
  return slot;
}

const TensorType& GivenTypes::input(std::size_t index, std::size_t least_axes) const {
  return type_of(graph_, inputs_, "input", index, least_axes);
}

const TensorType& GivenTypes::output(std::size_t index, std::size_t least_axes) const {
  return type_of(graph_, outputs_, "output", index, least_axes);
}

Slot GivenTypes::updated_input(std::size_t index) const {
  Slot slot = updated(input(index));
  slot.same_as = inputs_[index];
  return slot;
}

}  // namespace tutti
