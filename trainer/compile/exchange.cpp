#include "trainer/compile/exchange.h"

#include "runtime/ops/class_counts.h"
#include "runtime/ops/control.h"
#include "runtime/ops/loss_scale.h"

namespace tutti {

Exchange::Exchange(const ResolvedRun& run) {
  const RunSpec& spec = *run.spec;
  control = next(ops::StepControl::type());
  for (const Delivery& field : run.fields) fields.push_back(next(field.type(run.local_batch())));
  step = next_totals(spec.losses);
  window = next_totals(spec.losses);
  norms = next({{2}, DType::f64});
  drift = next({{2}, DType::f64});
  loss_scale = next(ops::LossScale::type());
  squared_norm = next({{1}, DType::f64});
  own_norms = next(norms.type);
  const DType dtype = master_dtype(spec.precision);
  const std::size_t kept = spec.stop.skip_non_finite ? run.model->parameters().statistic_bytes() : 0;
  earlier_statistics = next({{static_cast<std::int64_t>(kept / size_of(dtype))}, dtype});
  const LossSpec* counted = run.segmentation_loss();
  const std::int64_t classes = counted == nullptr ? 0 : run.model->outputs()[counted->output].sample[0];
  class_counts = next({{ops::CountClasses::kRows, classes}, DType::f64});
}

Tensor Exchange::next(TensorType type) {
  const Place place{Region::exchange, bytes};
  bytes += round_up(type.bytes(), kAlignment);
  return {std::move(type), place};
}

Exchange::Totals Exchange::next_totals(const std::vector<LossSpec>& losses) {
  const Tensor sum = next(ops::LossTotals::type());
  if (losses.size() == 1 && losses[0].weight == 1) return {sum, {sum}, sum};
  Totals totals{sum, {}, sum};
  while (totals.losses.size() < losses.size()) totals.losses.push_back(next(sum.type));
  totals.all.type.shape = {static_cast<std::int64_t>((bytes - sum.place.offset) / sizeof(double))};
  return totals;
}

}  // namespace tutti
