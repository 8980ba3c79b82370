#include "runtime/ops/embedding.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/ops/control.h"

namespace tutti::ops {
namespace {

std::vector<std::string> describe_lookup(const Lookup& lookup) {
  return {lookup.sparse ? "sparse" : "", lookup.mean ? "mean over time" : ""};
}

// The operands of a lookup in rows of this width and dtype.
struct LookupTypes {
  TensorType ids, y;
  Slot mask;

  LookupTypes(const Lookup& lookup, const Shape& shape, std::int64_t width, DType dtype)
      : ids{shape, DType::i32},
        y{concatenate(lookup.mean ? Shape{shape[0]} : shape, {width}), dtype},
        mask(only_if(lookup.mean, optional(ids))) {}
};

// The first two inputs, as the gradient of `table`.
std::vector<Slot> row_gradient(const GivenTypes& given, const TensorType& table) {
  TensorType values = given.input(0, 1).with(table.dtype);
  const TensorType ids = given.input(1).with(DType::i32);
  const std::int64_t rows = values.count() / values.shape.back();
  if (ids.count() % rows != 0) fail("{} ids cannot share {} rows of values equally", ids.count(), rows);
  values.shape.back() = table.shape[1];
  return {values, ids};
}

// The rows of `table` that a list of ids names.
TensorType packed_rows(TensorType table, const TensorType& ids) {
  table.shape[0] = ids.count();
  return table;
}

}  // namespace

std::vector<std::string> Embedding::describe() const { return describe_lookup(lookup); }
std::vector<std::string> TouchedRows::describe() const { return describe_lookup(lookup); }
std::vector<std::string> UpdateRows::describe() const { return {math::facts_of(settings.kind).name}; }

Signature Embedding::infer(const GivenTypes& given) const {
  const TensorType& table = given.input(kTable, 2);
  const LookupTypes types(lookup, given.input(kIds, 1).shape, table.shape[1], table.dtype);
  return {{types.ids, table, StepControl::type(), types.mask}, {types.y}};
}

Signature TouchedRows::infer(const GivenTypes& given) const {
  const TensorType& dy = given.input(kDy, 1);
  const LookupTypes types(lookup, given.input(kIds, 1).shape, dy.shape.back(), dy.dtype);
  const Slot table = given.has_input(kTable) ? given.input(kTable) : absent();
  return {{types.y, types.ids, StepControl::type(), types.mask, table}, {types.y, types.ids}};
}

Signature ScatterRows::infer(const GivenTypes& given) const {
  const TensorType& table = given.output(0, 2);
  return {row_gradient(given, table), {table}};
}

Signature UpdateRows::infer(const GivenTypes& given) const {
  const TensorType& table = given.output(0, 2);
  const TensorType moments{{table.shape[0], 2, table.shape[1]}, table.dtype};
  Signature signature{row_gradient(given, table), {updated(table), optional(updated(moments))}};
  signature.inputs.insert(signature.inputs.end(), {StepControl::type(), LossTotals::type()});
  return signature;
}

Signature KeepStep::infer(const GivenTypes& given) const {
  const TensorType& x = given.input(0);
  const std::int64_t steps = given.output(0, 1).shape[0];
  return {{x, StepControl::type()}, {updated(TensorType{concatenate({steps}, x.shape), x.dtype})}};
}

Signature DistinctIds::infer(const GivenTypes& given) const {
  const TensorType ids = given.input(0).with(DType::i32);
  return {{ids}, {TensorType{{std::min(rows, ids.count())}, DType::i32}, TensorType{{1}, DType::i32}}};
}

Signature PackRows::infer(const GivenTypes& given) const {
  const TensorType& table = given.input(0, 1);
  const TensorType ids = given.input(1).with(DType::i32);
  return {{table, ids, StepControl::type()}, {packed_rows(table, ids)}};
}

Signature UnpackRows::infer(const GivenTypes& given) const {
  const TensorType& table = given.output(0, 1);
  const TensorType ids = given.input(1).with(DType::i32);
  return {{packed_rows(table, ids), ids}, {updated(table)}};
}

void Embedding::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  const std::vector<TensorId>& in = node.inputs;
  const std::vector inputs{output_gradient, in[kIds], in[kControl], kNoTensor, in[kTable]};
  const std::vector<TensorId> gradient = backward.graph().add_node(make_op<TouchedRows>(lookup), inputs).outputs;
  if (!lookup.sparse) backward.emit(make_op<ScatterRows>(), gradient, {in[kTable]});
}

TensorId embedding(Graph& graph, TensorId ids, TensorId table, TensorId control, Lookup lookup) {
  return graph.apply(make_op<Embedding>(lookup), {ids, table, control, kNoTensor});
}

}  // namespace tutti::ops
