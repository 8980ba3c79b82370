#include <doctest/doctest.h>

#include <algorithm>
#include <utility>

#include "runtime/base/range.h"
#include "runtime/ops/batch_norm.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/elementwise.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/verify.h"
#include "tests/support/devices.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

struct Batch {
  Shape sample;
  Values x, shortcut, dy, weight, bias;
};

struct Outcome {
  Values y, dx, dweight, dbias, running_mean, running_var;
};

// relu(norm(x) + shortcut) and its gradients on one rank's share. Each allreduce becomes the addition of what the other
// ranks had there in their latest run.
class Rank {
 public:
  Rank(Device& device, DType dtype, const Batch& batch, Range share, std::int64_t room, bool sync)
      : rig_(device, dtype), channels_(batch.sample[0]), real_(share.size() * element_count(batch.sample)) {
    Graph& graph = rig_.graph();
    const TensorType type = rig_.type(concatenate({room}, batch.sample), Layout::channels_last);
    const auto own = [&](const Values& values, double padding) {
      const std::int64_t start = share.begin * element_count(batch.sample);
      Values part = slice(values, start, start + real_);
      part.resize(type.count(), padding);
      return part;
    };
    const TensorType vector = rig_.master_type({channels_});
    x_ = rig_.parameter(type, own(batch.x, 1e6));
    state_ = {rig_.parameter(vector, batch.weight), rig_.parameter(vector, batch.bias), rig_.result(vector),
              rig_.result(vector)};
    ops::BatchNorm op;
    op.sync = sync;
    TensorId y = ops::batch_norm(graph, x_, state_, rig_.control({.samples = share.size()}), op);
    if (!batch.shortcut.empty()) y = ops::add(graph, y, rig_.input(type, own(batch.shortcut, 0)));
    y = ops::activation(graph, y, math::ActivationKind::relu);
    y_ = rig_.keep(y);
    differentiate(graph, y, rig_.input(type, own(batch.dy, 0)), false);
    fuse(graph);
    CHECK(std::ranges::none_of(graph.nodes(), [](const Node& node) { return node.as<ops::Activation>(); }));
    verify(graph);
    replace_collectives();
  }

  void run() {
    for (const TensorId id : {state_.running_mean, state_.running_var}) rig_.write(id, Values(channels_, 1));
    rig_.run();
  }

  void hear_from(const std::vector<Rank>& ranks) {
    for (std::size_t i = 0; i < received_.size(); ++i) {
      Values others(rig_.graph().type(received_[i]).count());
      for (const Rank& rank : ranks) {
        if (&rank != this) others = add_scaled(others, 1, rank.rig_.read(rank.sent_[i]));
      }
      rig_.write(received_[i], others);
    }
  }

  [[nodiscard]] Outcome outcome() const {
    return {slice(rig_.read(y_), 0, real_),          slice(rig_.read(rig_.gradient(x_)), 0, real_),
            rig_.read(rig_.gradient(state_.weight)), rig_.read(rig_.gradient(state_.bias)),
            rig_.read(state_.running_mean),          rig_.read(state_.running_var)};
  }

 private:
  void replace_collectives() {
    Graph& graph = rig_.graph();
    for (const Node& node : std::exchange(graph.nodes(), {})) {
      if (node.as<ops::AllReduce>() == nullptr) {
        graph.nodes().push_back(node);
        continue;
      }
      const TensorType& type = graph.type(node.outputs[0]);
      sent_.push_back(rig_.keep(node.outputs[0]));
      received_.push_back(rig_.input(type, Values(type.count())));
      graph.add_node(make_op<ops::Sum>(), {received_.back()}, node.outputs).accumulates[0] = true;
    }
  }

  Rig rig_;
  std::int64_t channels_, real_;
  TensorId x_ = kNoTensor;
  TensorId y_ = kNoTensor;
  ops::BatchNormState state_{};
  std::vector<TensorId> sent_, received_;
};

void check_shares(Device& device, DType dtype, Random& random, double centre, double tolerance) {
  const auto sizes = random.pick<Shape>({{3, 3}, {4, 3, 3}, {1, 1, 0}, {0, 5}});
  std::vector<Range> shares;
  std::int64_t samples = 0;
  for (const std::int64_t size : sizes) {
    shares.push_back({samples, samples + size});
    samples += size;
  }
  const Shape sample{random.pick({3, 8, 17}), random.pick({6, 130})};
  const std::int64_t count = samples * element_count(sample);
  // Two clusters of values keep the result away from the ReLU's kink.
  Values x = random.values(count, 0.75, 1);
  for (std::int64_t i = 0; i < count; ++i) x[i] = centre + (i % 2 == 0 ? x[i] : -x[i]);
  const Batch batch{sample,
                    x,
                    random.values(random.coin() ? count : 0, -0.1, 0.1),
                    random.values(count),
                    random.values(sample[0], 0.5, 1),
                    random.values(sample[0], -0.1, 0.1)};
  Rank alone(device, dtype, batch, {0, samples}, samples, false);
  alone.run();
  const Outcome expected = alone.outcome();

  std::vector<Rank> ranks;
  ranks.reserve(shares.size());
  for (const Range share : shares) ranks.emplace_back(device, dtype, batch, share, std::ranges::max(sizes), true);
  // The first run gets the forward sums right, the second the backward ones, and the third all.
  for (int round = 0; round < 3; ++round) {
    for (Rank& rank : ranks) rank.run();
    for (Rank& rank : ranks) rank.hear_from(ranks);
  }
  Outcome all{{}, {}, Values(sample[0]), Values(sample[0]), {}, {}};
  for (const Rank& rank : ranks) {
    const Outcome own = rank.outcome();
    all.y.insert(all.y.end(), own.y.begin(), own.y.end());
    all.dx.insert(all.dx.end(), own.dx.begin(), own.dx.end());
    all.dweight = add_scaled(all.dweight, 1, own.dweight);
    all.dbias = add_scaled(all.dbias, 1, own.dbias);
    check_close("running mean", own.running_mean, expected.running_mean, tolerance);
    check_close("running variance", own.running_var, expected.running_var, tolerance);
  }
  check_close("output", all.y, expected.y, tolerance);
  check_close("input gradient", all.dx, expected.dx, tolerance);
  check_close("weight gradient", all.dweight, expected.dweight, tolerance);
  check_close("bias gradient", all.dbias, expected.dbias, tolerance);
}

TEST_SUITE_BEGIN("synced batch norm");

TEST_CASE("unequal and empty shares give what the whole batch gives") {
  for_each_seed(2 * kDeviceVariants, [](Device& device, Random& random) {
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16})
      check_shares(device, dtype, random, 2, tolerance_of(dtype));
  });
}

TEST_CASE("shares with a mean of 1000 keep their variance in fp32") {
  for_each_seed(kDeviceVariants, [](Device& device, Random& random) {
    check_shares(device, DType::f32, random, 1000, tolerance_of(DType::f32));
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
