#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/base/range.h"
#include "runtime/ops/averaging.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/low_rank.h"
#include "tests/support/devices.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

void check_average(Device& device, Random& random, DType dtype, bool has_anchor, bool has_velocity) {
  const std::int64_t count = random.pick({1, 255, 1030, 25003});
  INFO(fmt::format("{} values, anchor {}, velocity {}", count, has_anchor, has_velocity));
  const Values parameters = random.values(count);
  const Values anchor = has_anchor ? random.values(count) : Values(count);
  const Values change = random.values(count);
  Values velocity = random.values(count);
  ops::AdoptChange op;
  op.rate = 0.7;
  op.momentum = 0.9;
  Rig rig(device, dtype);
  const TensorType type = rig.type({count});
  const TensorId control = rig.control({.replica_weight = 0.25});
  const TensorId own_change = rig.result(type);
  const std::vector outputs{rig.input(type, parameters), has_anchor ? rig.input(type, anchor) : kNoTensor,
                            has_velocity ? rig.input(type, velocity) : kNoTensor, rig.result({{2}, DType::f64})};
  rig.graph().add_node(make_op<ops::ReplicaChange>(), {control, outputs[0], outputs[1]}, {own_change});
  rig.graph().add_node(make_op<ops::AdoptChange>(op), {control, rig.input(type, change)}, outputs);
  rig.run();

  const double tolerance = tolerance_of(dtype);
  const Values mean = add_scaled(anchor, 1, change);
  const Values distance = add_scaled(parameters, -1, mean);
  velocity = add_scaled(change, op.momentum, velocity);
  const Values moved = add_scaled(anchor, op.rate, add_scaled(change, has_velocity ? op.momentum : 0, velocity));
  check_close("own change", rig.read(own_change), scaled(add_scaled(parameters, -1, anchor), 0.25), tolerance);
  check_close("parameters", rig.read(outputs[0]), moved, tolerance);
  if (has_anchor) check_close("anchor", rig.read(outputs[1]), rig.read(outputs[0]), 0);
  if (has_velocity) check_close("velocity", rig.read(outputs[2]), velocity, tolerance);
  check_close("drift", rig.read(outputs[3]), scaled({dot(distance, distance), dot(mean, mean)}, 0.25), tolerance);
}

// A whole tensor, the matrices, and another whole tensor, each with a gap after it.
struct Tensors {
  ops::LowRankLayout layout;
  std::int64_t gradients = 0, residuals = 0, factors = 0;

  Tensors(std::int64_t rank, const std::vector<Shape>& matrices) {
    layout.rank = static_cast<int>(rank);
    const auto next = [](std::int64_t& end, std::int64_t count) { return std::exchange(end, end + count + 3); };
    layout.add_whole(5, next(gradients, 5));
    for (const Shape& shape : matrices) {
      const std::int64_t count = element_count(shape);
      layout.add_matrix(shape[0], shape[1], next(gradients, count), next(residuals, count),
                        next(factors, rank * shape[1]));
    }
    layout.add_whole(300, next(gradients, 300));
  }

  [[nodiscard]] Values random_gradients(Random& random) const {
    Values values(gradients);
    const auto fill = [&](std::int64_t at, std::int64_t count) {
      std::ranges::copy(random.values(count), &values[at]);
    };
    for (const ops::WholeTensor& x : layout.whole) fill(x.gradient, x.count);
    for (const ops::FactoredMatrix& m : layout.matrices) fill(m.gradient, m.rows * m.columns);
    return values;
  }
};

struct RankState {
  Values gradients, residuals, factors;
};

// One step for all ranks, as the paper writes it.
void plain_power_sgd(const ops::LowRankLayout& layout, std::vector<RankState>& ranks) {
  Values result(ranks[0].gradients.size());
  for (const RankState& own : ranks) result = add_scaled(result, 1, own.gradients);
  for (const ops::FactoredMatrix& m : layout.matrices) {
    const auto each = [&](auto body) {
      for (std::int64_t i = 0; i < m.rows; ++i) {
        for (std::int64_t j = 0; j < m.columns; ++j) body(i, j, i * m.columns + j);
      }
    };
    std::vector<Values> p(layout.rank, Values(m.rows));
    for (RankState& own : ranks) {
      double* matrix = &own.residuals[m.residual];
      each([&](auto i, auto j, auto at) {
        matrix[at] += own.gradients[m.gradient + at];
        for (int k = 0; k < layout.rank; ++k) p[k][i] += matrix[at] * own.factors[m.factor + k * m.columns + j];
      });
    }
    std::fill_n(&result[m.gradient], m.rows * m.columns, 0);
    for (int k = 0; k < layout.rank; ++k) {
      for (int e = 0; e < k; ++e) p[k] = add_scaled(p[k], -dot(p[k], p[e]), p[e]);
      p[k] = scaled(p[k], 1 / std::sqrt(dot(p[k], p[k])));
      Values q(m.columns);
      for (RankState& own : ranks) {
        double* matrix = &own.residuals[m.residual];
        Values own_q(m.columns);
        each([&](auto i, auto j, auto at) { own_q[j] += matrix[at] * p[k][i]; });
        each([&](auto i, auto j, auto at) { matrix[at] -= p[k][i] * own_q[j]; });
        q = add_scaled(q, 1, own_q);
      }
      each([&](auto i, auto j, auto at) { result[m.gradient + at] += p[k][i] * q[j]; });
      q = scaled(q, 1 / std::sqrt(dot(q, q)));
      for (RankState& own : ranks) std::ranges::copy(q, &own.factors[m.factor + k * m.columns]);
    }
  }
  for (RankState& own : ranks) own.gradients = result;
}

// All ranks in one graph, stage by stage, with a Sum for each AllReduce.
class Job {
 public:
  Job(Device& device, DType dtype, const Tensors& tensors, int ranks, Random& random) : rig_(device, dtype) {
    Graph& graph = rig_.graph();
    const Values factors = random.values(tensors.factors);
    std::vector<std::vector<Node>> nodes;
    for (int rank = 0; rank < ranks; ++rank) {
      const auto& own =
          ids_.emplace_back(std::vector{rig_.result(rig_.type({tensors.gradients})),
                                        rig_.input(rig_.type({tensors.residuals}), Values(tensors.residuals)),
                                        rig_.input(rig_.type({tensors.factors}), factors)});
      ops::low_rank_sum(graph, tensors.layout, own[0], own[1], own[2], ranks);
      nodes.push_back(std::exchange(graph.nodes(), {}));
    }
    CHECK(std::ranges::count_if(nodes[0], [](const Node& node) { return node.op->effects().collective; }) ==
          (ranks > 1 ? 2 : 0));
    for (std::size_t stage = 0; stage < nodes[0].size(); ++stage) {
      if (nodes[0][stage].as<ops::AllReduce>() == nullptr) {
        for (const auto& own : nodes) graph.nodes().push_back(own[stage]);
        continue;
      }
      std::vector<TensorId> terms(ranks);
      for (int rank = 0; rank < ranks; ++rank) terms[rank] = nodes[rank][stage].outputs[0];
      const TensorId sum = graph.apply(make_op<ops::Sum>(), terms, graph.type(terms[0]));
      for (const TensorId term : terms) graph.add_node(make_op<ops::Sum>(), {sum}, {term});
    }
  }

  void set_gradients(int rank, const Values& values) { rig_.write(ids_[rank][0], values); }
  void run() { rig_.run(); }
  [[nodiscard]] RankState state(int rank) const {
    return {rig_.read(ids_[rank][0]), rig_.read(ids_[rank][1]), rig_.read(ids_[rank][2])};
  }

 private:
  Rig rig_;
  std::vector<std::vector<TensorId>> ids_;
};

void check_power_sgd(Device& device, Random& random, DType dtype, const Tensors& tensors, int ranks) {
  INFO(fmt::format("rank {}, {} ranks, {} gradients", tensors.layout.rank, ranks, tensors.gradients));
  Job job(device, dtype, tensors, ranks, random);
  for (int step = 0; step < 2; ++step) {
    std::vector<RankState> expected;
    for (int rank = 0; rank < ranks; ++rank) {
      job.set_gradients(rank, tensors.random_gradients(random));
      expected.push_back(job.state(rank));
    }
    job.run();
    plain_power_sgd(tensors.layout, expected);
    for (int rank = 0; rank < ranks; ++rank) {
      const RankState state = job.state(rank);
      check_close("gradients", state.gradients, expected[rank].gradients, tolerance_of(dtype));
      check_close("residuals", state.residuals, expected[rank].residuals, tolerance_of(dtype));
      check_close("factors", state.factors, expected[rank].factors, tolerance_of(dtype));
      CHECK((state.gradients == job.state(0).gradients && state.factors == job.state(0).factors));
    }
  }
}

TEST_SUITE_BEGIN("averaging");

TEST_CASE("a replica's change, and the step that all take from the sum of these") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    for (int variant = 0; variant < 4; ++variant) check_average(device, random, dtype, variant % 2 == 1, variant >= 2);
  });
}

TEST_CASE("PowerSGD matches the paper's, on tall and wide matrices") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const Tensors narrow(random.between(1, 4), {{9, 2100}, {random.between(297, 300), 67}, {16, 15}});
    check_power_sgd(device, random, dtype, narrow, static_cast<int>(random.between(1, 3)));
    check_power_sgd(device, random, dtype, {random.pick({5, 7, 8, ops::kHighestRank}), {{70, 129}}}, 2);
  });
}

TEST_CASE("PowerSGD passes on a gradient of low rank exactly, whatever came before it") {
  for_each_seed_and_dtype(2, [](Device& device, Random& random, DType dtype) {
    const Tensors tensors(3, {{21, 40}});
    const ops::FactoredMatrix m = tensors.layout.matrices[0];
    Job job(device, dtype, tensors, 1, random);
    const auto step = [&](const Values& gradients) {
      job.set_gradients(0, gradients);
      job.run();
      return job.state(0).gradients;
    };
    // Its columns outside the range are zero.
    const auto of_rank = [&](int rank, Range columns) {
      Values gradients(tensors.gradients);
      for (int k = 0; k < rank; ++k) {
        const Values u = random.values(m.rows);
        const Values v = random.values(m.columns);
        for (std::int64_t i = 0; i < m.rows; ++i) {
          for (std::int64_t j = columns.begin; j < columns.end; ++j)
            gradients[m.gradient + i * m.columns + j] += u[i] * v[j];
        }
      }
      return gradients;
    };
    // A random start may be nearly blind to one direction, which magnifies rounding.
    const double tolerance = 100 * tolerance_of(dtype);
    const auto check_exact = [&](const char* what, const Values& gradients, double scale = 1) {
      check_close(what, scaled(step(scaled(gradients, scale)), 1 / scale), gradients, tolerance);
    };
    const Range all{0, m.columns};
    check_exact("zero", of_rank(0, all));
    check_exact("tiny", of_rank(3, all), 0x1p-80);
    check_exact("after a tiny one", of_rank(3, all));
    check_exact("of a lower rank", of_rank(1, all));
    check_exact("large", of_rank(1, all), 0x1p50);
    for (const double spoiler : {double{NAN}, double{INFINITY}, 1e30}) {
      Values gradients = tensors.random_gradients(random);
      gradients[m.gradient + random.between(0, m.rows * m.columns - 1)] = spoiler;
      const Values result = step(gradients);
      CHECK(!(dot(result, result) < 1e59));
      check_exact("after a spoilt one", of_rank(3, all));
    }
    // The factors that the first leaves are blind to the second.
    step(Values(tensors.gradients, NAN));
    check_exact("in the first columns", of_rank(3, {0, 10}));
    const Values hidden = of_rank(2, {10, 40});
    const Values first = step(hidden);
    check_close("in the other columns", add_scaled(first, 1, step(of_rank(0, all))), hidden, tolerance);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
