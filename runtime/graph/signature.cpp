#include "runtime/graph/signature.h"

#include "runtime/base/error.h"
#include "runtime/graph/graph.h"

namespace tutti {
namespace {

const TensorType& with_axes(const TensorType& type, std::size_t least_axes, const char* side, std::size_t index) {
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
  if (!has_input(index)) fail("input {} is absent", index);
  return with_axes(graph_.type(inputs_[index]), least_axes, "input", index);
}

const TensorType& GivenTypes::output(std::size_t index, std::size_t least_axes) const {
  if (!has_output(index)) fail("output {} is absent", index);
  return with_axes(graph_.type(outputs_[index]), least_axes, "output", index);
}

Slot GivenTypes::updated_input(std::size_t index) const {
  Slot slot = updated(input(index));
  slot.same_as = inputs_[index];
  return slot;
}

}  // namespace tutti
