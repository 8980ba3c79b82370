#include "trainer/compile/exchange.h"

#include "runtime/ops/class_counts.h"
#include "runtime/ops/control.h"
#include "runtime/ops/loss_scale.h"

namespace tutti {

Exchange::Exchange(const ResolvedRun& run) {
  const RunSpec& spec = *run.spec;
  control = next(ops::StepControl::type());
  for (const Delivery& field : run.fields) fields.push_back(next(field.type(run.local_batch())));
  step = next_totals(spec);
  period = next_totals(spec);
  norms = next({{2}, DType::f64});
  drift = next({{2}, DType::f64});
  loss_scale = next(ops::LossScale::type());
  squared_norm = next({{1}, DType::f64});
  own_norms = next(norms.type);
  const DType dtype = master_dtype(spec.precision);
  const std::size_t kept = spec.stop.skip_non_finite ? run.model->parameters().statistic_bytes() : 0;
  earlier_statistics = next({{static_cast<std::int64_t>(kept / size_of(dtype))}, dtype});
  const LossSpec* counted = run.segmentation_loss();
  const std::int64_t classes = counted == nullptr ? 0 : run.model->outputs()[counted->output].classes();
  class_counts = next({{ops::CountClasses::kRows, classes}, DType::f64});
  const bool has_tiles = std::ranges::any_of(run.validation_orders, [](const auto& order) { return order.tiles > 1; });
  for (const LossSpec& loss : spec.losses) {
    const std::int64_t samples = has_tiles && ops::is_dice(loss.settings.kind) ? run.local_batch() : 0;
    dice_sums.push_back(next(ops::Loss::dice_sums_type(samples, run.model->outputs()[loss.output].classes())));
  }
  const auto room = [&](const Shape& sample) { return next({concatenate({run.local_batch()}, sample), dtype}); };
  for (const auto& [output, target, weights] : run.comparisons) {
    compared.push_back({room(run.predictor->outputs()[output].sample), room(run.fields[target].sample),
                        weights ? std::optional(room(run.fields[*weights].sample)) : std::nullopt});
  }
  while (metric_sums.size() < spec.model.captured_metrics().size()) metric_sums.push_back(next({{2}, DType::f64}));
}

Tensor Exchange::next(TensorType type) {
  const Place place{Region::exchange, bytes};
  bytes += round_up(type.bytes(), kAlignment);
  return {std::move(type), place};
}

Exchange::Totals Exchange::next_totals(const RunSpec& spec) {
  const std::vector<LossSpec>& losses = spec.losses;
  const Tensor sum = next(ops::LossTotals::type());
  // In fp16, sample weights must be divided by their sum before the gradient is rounded, or tiny ones would vanish.
  if (losses.size() == 1 && losses[0].weight == 1 && (!losses[0].weights || spec.precision != DType::f16))
    return {sum, {sum}, sum};
  Totals totals{sum, {}, sum};
  while (totals.losses.size() < losses.size()) totals.losses.push_back(next(sum.type));
  totals.all.type.shape = {static_cast<std::int64_t>((bytes - sum.place.offset) / sizeof(double))};
  return totals;
}

}  // namespace tutti
