#include "trainer/compile/state_formulas.h"

namespace tutti {

ops::Strided StateFormulas::control(std::size_t offset) {
  const TensorType doubles{{sizeof(ops::StepControl) / sizeof(double)}, DType::f64};
  return member(replica_.add_tensor(doubles, replica_.layout.exchange.control.place), offset);
}

void StateFormulas::assign(TensorId target, std::vector<ops::Strided> others, const Formula& formula) {
  others.insert(others.begin(), whole(target));
  map(replica_.shape(target), others, replica_.type(target).dtype, formula);
  Node& node = replica_.nodes().back();
  ops::Map in_place = *node.as<ops::Map>();
  in_place.may_overwrite_first = !node.inputs.empty() && node.inputs[0] == target;
  node.op = make_op<ops::Map>(in_place);
  node.outputs = {target};
}

}  // namespace tutti
