#include "runtime/ops/epilogue.h"

namespace tutti::ops {

std::vector<std::string> ProductWithEpilogue::describe() const { return epilogue->describe(); }

Signature ProductWithEpilogue::infer(const GivenTypes& given) const {
  Signature signature = product->infer(given);
  const Slot y = signature.outputs[0];
  signature.inputs.resize(kOther, absent());
  signature.inputs.push_back(optional(y));
  signature.outputs.push_back(optional(y));
  return signature;
}

}  // namespace tutti::ops
