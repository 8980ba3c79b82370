#include "trainer/compile/metric_operands.h"

#include "runtime/ops/sequence.h"
#include "runtime/ops/strided.h"

namespace tutti {

void add_metric_operands(ReplicaGraph& graph, const ResolvedRun& run, const ForwardPass& pass,
                         const ForwardOptions& options) {
  const Exchange& exchange = graph.layout.exchange;
  ops::StridedBuilder builder(graph);
  const std::vector<ModelValue> terms = run.model->captured_metrics(graph, pass.inputs, options);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    builder.write(builder.concat({builder.whole(terms[i].tensor), builder.whole(terms[i].count)}, 0, DType::f64),
                  graph.fixed(exchange.metric_sums[i]));
  }
  if (run.comparisons.empty()) return;

  const std::vector<TensorId> inputs(pass.inputs.begin(), pass.inputs.begin() + std::ssize(run.predictor->inputs()));
  const std::vector<ModelValue> outputs =
      run.predictor == run.model ? pass.outputs : run.predictor->forward(graph, inputs, options);
  const auto field = [&](std::size_t index) {
    return run.fields[index].convert(graph, pass.batch[index], graph.layout.dtype);
  };
  const auto hand_over = [&](TensorId x, const Tensor& room) {
    builder.write(builder.whole(x), graph.add_tensor({graph.shape(x), room.type.dtype}, room.place));
  };
  for (std::size_t i = 0; i < run.comparisons.size(); ++i) {
    const auto& [output, target, weights] = run.comparisons[i];
    const Exchange::Compared& room = exchange.compared[i];
    TensorId targets = field(target);
    if (run.predictor->outputs()[output].has_padding())
      targets = graph.apply(make_op<ops::MaskTargets>(), {targets, outputs[output].mask});
    hand_over(outputs[output].tensor, room.output);
    hand_over(targets, room.target);
    if (weights && room.weights) hand_over(field(*weights), *room.weights);
  }
}

}  // namespace tutti
