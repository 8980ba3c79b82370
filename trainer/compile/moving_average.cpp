#include "trainer/compile/moving_average.h"

#include "trainer/compile/state_formulas.h"

namespace tutti {

void add_moving_average(ReplicaGraph& graph, const EmaSpec& spec) {
  using math::Function;
  const ReplicaLayout& layout = graph.layout;
  // Ranks that share the parameters each take a part. They meet again before anything reads or changes either.
  const Range own = blocked_share_of(layout.values(layout.flat_bytes()), layout.values(kAlignment),
                                     layout.shares_dense ? layout.place.local_rank : 0, layout.sharers());
  if (own.size() == 0) return;
  graph.enter_layer(kAfterModel);
  StateFormulas formulas(graph);
  const std::vector<ops::Strided> counts{formulas.control(offsetof(ops::StepControl, optimizer_step)),
                                         formulas.control(offsetof(ops::StepControl, period_optimizer_steps))};
  const ops::Strided gain = formulas.number(counts, [&](ops::ExpressionBuilder& terms, const auto& v) {
    const ops::Term earlier = v[0] - v[1];
    const ops::Term one = terms.constant(1);
    ops::Term decay = terms.constant(spec.decay);
    if (spec.warms_up) decay = call(Function::minimum, decay, (earlier + one) / (earlier + terms.constant(10)));
    return where(call(Function::less, earlier, one), one, one - call(Function::pow, decay, v[1]));
  });
  formulas.assign(graph.flat({Region::parameters, layout.ema_offset()}, own),
                  {formulas.whole(graph.flat({Region::parameters}, own)), gain},
                  [](ops::ExpressionBuilder& terms, const auto& v) {
                    // The first update is a plain copy, whatever the memory held.
                    return where(call(Function::equal, v[2], terms.constant(1)), v[1], v[0] + v[2] * (v[1] - v[0]));
                  });
}

}  // namespace tutti
