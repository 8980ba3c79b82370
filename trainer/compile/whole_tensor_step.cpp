#include "trainer/compile/whole_tensor_step.h"

#include <cmath>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/matmul.h"
#include "runtime/ops/update.h"
#include "trainer/compile/state_formulas.h"

namespace tutti {
namespace {

class WholeTensorStep {
 public:
  WholeTensorStep(ReplicaGraph& graph, TensorId totals, TensorId squared_norm)
      : graph_(graph),
        layout_(graph.layout),
        spec_(graph.spec.optimizer),
        formulas_(graph),
        weight_(StateFormulas::member(totals, offsetof(ops::LossTotals, weight))),
        squared_norm_(StateFormulas::member(squared_norm, 0)) {
    find_common_numbers();
  }

  void add() && {
    std::vector<TensorId> changes;
    for (const StateTensor& tensor : layout_.state.tensors()) {
      if (tensor.place.region == Region::parameters && tensor.type.count() > 0) changes.push_back(step(tensor));
    }
    const TensorId change = graph_.apply(make_op<ops::Sum>(), changes);
    const Strided gradient = formulas_.map({1}, {weight_, squared_norm_}, DType::f64, [&](Terms& t, const Values& v) {
      const Term to_mean = t.constant(layout_.gradient_divisor) / v[0];
      return where(v[0], to_mean * to_mean * v[1], t.constant(0));
    });
    formulas_.write(formulas_.concat({gradient, formulas_.whole(change)}, 0, DType::f64),
                    graph_.fixed(layout_.exchange.norms));
  }

 private:
  using Function = math::Function;
  using Strided = ops::Strided;
  using Term = ops::Term;
  using Terms = ops::ExpressionBuilder;
  using Values = std::vector<Term>;

  // A mean of the gradients, as it stands in this step.
  struct Momentum {
    Strided gain;        // the share of the new gradient
    Strided correction;  // for having started from 0
  };

  void find_common_numbers() {
    is_taken_ = formulas_.number({weight_},
                                 [](Terms& t, const Values& v) { return where(v[0], t.constant(1), t.constant(0)); });
    // As math::clipped_scale.
    scale_ = formulas_.number({weight_, squared_norm_}, [&](Terms& t, const Values& v) {
      const Term to_mean = t.constant(layout_.gradient_divisor) / v[0];
      if (!spec_.clip_norm) return to_mean;
      const Term shrink = t.constant(*spec_.clip_norm) / (to_mean * call(Function::sqrt, v[1]) + t.constant(1e-6));
      return to_mean * call(Function::minimum, shrink, t.constant(1));
    });
    const Strided step = formulas_.control(offsetof(ops::StepControl, optimizer_step));
    const Strided scheduled = formulas_.control(offsetof(ops::StepControl, momentum));
    const auto momentum = [&](double own, bool follows_schedule) {
      const auto beta = [=](Terms& t, Term given) {
        return follows_schedule ? where(call(Function::less, given, t.constant(0)), t.constant(own), given)
                                : t.constant(own);
      };
      return Momentum{
          formulas_.number({scheduled}, [&](Terms& t, const Values& v) { return t.constant(1) - beta(t, v[0]); }),
          formulas_.number({scheduled, step}, [&](Terms& t, const Values& v) {
            return t.constant(1) / (t.constant(1) - call(Function::pow, beta(t, v[0]), v[1]));
          })};
    };
    first_ = momentum(spec_.rule.beta1, true);
    second_ = momentum(spec_.rule.beta2, false);
    if (spec_.rule.kind == math::OptimizerKind::muon) of_matrices_ = momentum(spec_.rule.momentum, true);
  }

  TensorId flat(const StateTensor& tensor, Region region, std::size_t start = 0) {
    return graph_.flat({region, start + tensor.place.offset}, Range{0, tensor.type.count()});
  }

  Strided sum_of_squares(const Strided& x) {
    return StateFormulas::member(graph_.apply(make_op<ops::SquaredNorm>(), {x.tensor}), 0);
  }

  // Moves a moment towards the gradient, or towards its square.
  Strided updated_moment(const StateTensor& tensor, bool of_squares, const Momentum& momentum) {
    const TensorId moment = flat(tensor, Region::moments, of_squares ? layout_.moment_bytes() : 0);
    formulas_.assign(moment, {formulas_.whole(flat(tensor, Region::gradients)), scale_, momentum.gain, is_taken_},
                     [&](Terms&, const Values& v) {
                       const Term gradient = v[1] * v[2];
                       return where(v[4], v[0] + v[3] * ((of_squares ? gradient * gradient : gradient) - v[0]), v[0]);
                     });
    return formulas_.whole(moment);
  }

  // With the decay.
  Strided adam_direction(const StateTensor& tensor, const Strided& weights, double decay) {
    const std::vector operands{updated_moment(tensor, false, first_), first_.correction,
                               updated_moment(tensor, true, second_), second_.correction, weights};
    return formulas_.map(weights.shape, operands, layout_.dtype, [&](Terms& t, const Values& v) {
      return v[0] * v[1] / (call(Function::sqrt, v[2] * v[3]) + t.constant(spec_.rule.eps)) + t.constant(decay) * v[4];
    });
  }

  // With the decay. A filter counts as a matrix with a row for each output channel. The order of its columns does not
  // matter, so it is taken as it lies in memory.
  Strided muon_direction(const StateTensor& tensor, const Strided& weights, double decay) {
    Strided mixed = updated_moment(tensor, false, of_matrices_);
    if (spec_.rule.nesterov) {
      const std::vector operands{mixed, formulas_.whole(flat(tensor, Region::gradients)), scale_, of_matrices_.gain};
      mixed = formulas_.map(mixed.shape, operands, layout_.dtype,
                            [](Terms&, const Values& v) { return v[0] + v[3] * (v[1] * v[2] - v[0]); });
    }
    const std::int64_t rows = tensor.type.shape[0];
    const std::int64_t columns = tensor.type.count() / rows;
    const Strided orthogonal =
        formulas_.reshape(orthogonalised(formulas_.reshape(mixed, {1, rows, columns})), weights.shape);
    const double size = spec_.muon.matches_adamw
                            ? 0.2 * std::sqrt(static_cast<double>(std::max(rows, columns)))
                            : std::sqrt(std::max(1.0, static_cast<double>(rows) / static_cast<double>(columns)));
    return formulas_.map(weights.shape, {orthogonal, weights}, layout_.dtype,
                         [&](Terms& t, const Values& v) { return t.constant(size) * v[0] + t.constant(decay) * v[1]; });
  }

  // The Newton-Schulz iteration, which takes all singular values close to 1. It multiplies along the shorter side.
  Strided orthogonalised(Strided x) {
    constexpr double kLinear = 3.4445;
    constexpr double kCubic = -4.775;
    constexpr double kQuintic = 2.0315;
    constexpr double kLeastNorm = 1e-7;
    const bool is_tall = x.shape[1] > x.shape[2];
    const auto product = [&](const Strided& a, bool transposed_a, const Strided& b, bool transposed_b) {
      return formulas_.whole(graph_.apply(make_op<ops::MatMul>(transposed_a, transposed_b),
                                          {formulas_.dense(a, layout_.dtype), formulas_.dense(b, layout_.dtype)}));
    };
    const auto mix = [&](double of_a, const Strided& a, double of_b, const Strided& b) {
      return formulas_.map(a.shape, {a, b}, layout_.dtype, [&](Terms& t, const Values& v) {
        return t.constant(of_a) * v[0] + t.constant(of_b) * v[1];
      });
    };
    const Strided norm = formulas_.number({sum_of_squares(x)}, [&](Terms& t, const Values& v) {
      return call(Function::maximum, call(Function::sqrt, v[0]), t.constant(kLeastNorm));
    });
    x = formulas_.apply(Function::divide, x.shape, {x, norm}, layout_.dtype);
    for (std::int64_t round = 0; round < spec_.muon.newton_schulz_steps; ++round) {
      const Strided gram = product(x, is_tall, x, !is_tall);
      const Strided factor = mix(kCubic, gram, kQuintic, product(gram, false, gram, false));
      x = mix(kLinear, x, 1, is_tall ? product(x, false, factor, false) : product(factor, false, x, false));
    }
    return x;
  }

  // Gives the squared norm of the change.
  TensorId step(const StateTensor& tensor) {
    const Treatment& own = layout_.treatments.at(tensor.name);
    const Strided weights = formulas_.whole(flat(tensor, Region::parameters));
    const Strided direction = own.is_orthogonalised ? muon_direction(tensor, weights, own.weight_decay)
                                                    : adam_direction(tensor, weights, own.weight_decay);
    const Strided length = sum_of_squares(direction);
    const bool has_trust_ratio = spec_.rule.kind == math::OptimizerKind::lamb && !own.is_exempt;
    std::vector operands{formulas_.control(offsetof(ops::StepControl, learning_rate))};
    if (has_trust_ratio) operands.insert(operands.end(), {sum_of_squares(weights), length});
    const Strided rate = formulas_.number(operands, [&](Terms& t, const Values& v) {
      const Term plain = v[0] * t.constant(own.rate_scale);
      return has_trust_ratio ? where(v[1] * v[2], plain * call(Function::sqrt, v[1] / v[2]), plain) : plain;
    });
    formulas_.assign(weights.tensor, {direction, rate, is_taken_},
                     [](Terms&, const Values& v) { return where(v[3], v[0] - v[2] * v[1], v[0]); });
    return formulas_
        .map({1}, {rate, length, is_taken_}, DType::f64,
             [](Terms& t, const Values& v) { return where(v[2], v[0] * v[0] * v[1], t.constant(0)); })
        .tensor;
  }

  ReplicaGraph& graph_;
  const ReplicaLayout& layout_;
  const OptimizerSpec& spec_;
  StateFormulas formulas_;
  Strided weight_, squared_norm_;
  Strided is_taken_;  // 0 in a step that is dropped, or has no targets
  Strided scale_;     // from the summed gradient to the clipped mean
  Momentum first_, second_, of_matrices_;
};

}  // namespace

void add_whole_tensor_step(ReplicaGraph& graph, TensorId totals, TensorId squared_norm) {
  WholeTensorStep(graph, totals, squared_norm).add();
}

}  // namespace tutti
