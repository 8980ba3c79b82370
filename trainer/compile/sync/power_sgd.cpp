#include "trainer/compile/sync/power_sgd.h"

#include "runtime/base/range.h"

namespace tutti {

PowerSgd::PowerSgd(const ParameterStore& state, std::int64_t rank, Place start) {
  layout_.rank = static_cast<int>(rank);
  DType dtype = DType::f32;
  const auto values = [&](std::size_t bytes) { return static_cast<std::int64_t>(bytes / size_of(dtype)); };
  std::size_t residual_bytes = 0;
  std::size_t factor_bytes = 0;
  for (const StateTensor& tensor : state.tensors()) {
    if (tensor.place.region != Region::parameters) continue;
    dtype = tensor.type.dtype;
    const std::int64_t count = tensor.type.count();
    const std::int64_t rows = tensor.type.shape.size() < 2 ? 0 : tensor.type.shape[0];
    if (rows == 0 || 2 * rank * (rows + count / rows) > count) {
      layout_.add_whole(count, values(tensor.place.offset));
      continue;
    }
    layout_.add_matrix(rows, count / rows, values(tensor.place.offset), values(residual_bytes), values(factor_bytes));
    const TensorType factor_type{{rank, count / rows}, dtype};
    residuals_.push_back({tensor.name, tensor.type, {start.region, start.offset + residual_bytes}, {}, {}});
    factors_.push_back({tensor.name, factor_type, {start.region, start.offset + factor_bytes}, {.deviation = 1}, {}});
    residual_bytes += round_up(tensor.type.bytes(), kAlignment);
    factor_bytes += round_up(factor_type.bytes(), kAlignment);
  }
  for (StateTensor& factor : factors_) factor.place.offset += residual_bytes;
  state_bytes_ = residual_bytes + factor_bytes;
  all_gradients_ = {{{values(state.parameter_bytes())}, dtype}, {Region::gradients}};
  all_residuals_ = {{{values(residual_bytes)}, dtype}, start};
  all_factors_ = {{{values(factor_bytes)}, dtype}, {start.region, start.offset + residual_bytes}};
}

void PowerSgd::add_to(Graph& graph, int ranks) const {
  if (all_gradients_.type.count() == 0) return;
  const auto fixed = [&](const Tensor& tensor) { return graph.add_tensor(tensor.type, tensor.place); };
  const TensorId gradients = fixed(all_gradients_);
  const TensorId residuals = fixed(all_residuals_);
  ops::low_rank_sum(graph, layout_, gradients, residuals, fixed(all_factors_), ranks);
}

}  // namespace tutti
