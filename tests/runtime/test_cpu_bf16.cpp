#include <doctest/doctest.h>

#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/bf16_units.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/line_vector.h"
#include "runtime/cpu/vectorize.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/matmul.h"
#include "tests/support/values.h"

namespace tutti::test {
namespace {

using Floats = cpu::LineVector<float>;

// One node in fp32, with its tensors' values.
struct ProductCase {
  Graph graph;
  std::vector<Values> inputs, outputs;

  ProductCase(Random& random, OpPointer op, const std::vector<TensorType>& in, const std::vector<TensorType>& out,
              bool accumulate) {
    const auto add = [&](const std::vector<TensorType>& types, std::vector<Values>& values) {
      std::vector<TensorId> ids;
      for (const TensorType& type : types) {
        ids.push_back(graph.add_tensor(type));
        values.push_back(random.values(type.count()));
      }
      return ids;
    };
    graph.add_node(std::move(op), add(in, inputs), add(out, outputs)).accumulates = accumulate ? 3 : 0;
  }

  [[nodiscard]] std::vector<Values> run(Device& device) const {
    const auto kernel = device.prepare(graph, graph.nodes()[0]);
    cpu::LineVector<std::byte> workspace(kernel->workspace_bytes(), std::byte{0xff});
    std::vector<Floats> memory;
    const auto place = [&](const Values& values) {
      return reinterpret_cast<std::byte*>(memory.emplace_back(values.begin(), values.end()).data());
    };
    Operands operands{{}, {}, workspace.data()};
    for (const Values& values : outputs) operands.outputs.push_back(place(values));
    for (const Values& values : inputs) operands.inputs.push_back(place(values));
    kernel->run(operands);
    std::vector<Values> results(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) results[i].assign(memory[i].begin(), memory[i].end());
    return results;
  }

  // Against the fp32 kernel on factors that are rounded beforehand.
  void check(Device& device) && {
    INFO(graph.nodes()[0].op->name(), " of ", to_string(graph.shape(graph.nodes()[0].inputs[0])));
    ProductCase rounded = *this;
    for (const int factor : {0, 1}) rounded.inputs[factor] = rounded_to_bf16(inputs[factor]);
    const std::vector<Values> expected = rounded.run(device);
    graph.nodes()[0].may_round_factors = true;
    const std::vector<Values> got = run(device);
    check_close("the product", got[0], expected[0], 1e-4);
    if (got.size() > 1) check_close("the bias gradient", got[1], expected[1], 4 * tolerance_of(DType::bf16));
  }
};

// With this CPU's units, or else an imitation of them.
void with_bf16_units(const std::function<void(Device&, Random&)>& body) {
  if (cpu::vector_level() != cpu::VectorLevel::avx512 || std::getenv("ONEDNN_MAX_CPU_ISA") != nullptr) {
    MESSAGE("skipped: oneDNN has bf16 kernels only with AVX-512");
    return;
  }
  const cpu::Bf16Units own = cpu::bf16_units();
  SoloCommunicator alone;
  for (const int threads : {1, 3}) {
    for (const cpu::Bf16Units units : {cpu::Bf16Units::amx, cpu::Bf16Units::avx512}) {
      INFO(to_string(units));
      cpu::set_bf16_units(units);
      Random random(threads);
      body(*cpu::make_device(alone, {"", threads, {}}), random);
    }
  }
  cpu::set_bf16_units(own);
}

TEST_SUITE_BEGIN("cpu bf16");

TEST_CASE("large products round their factors to bf16, and add in fp32") {
  with_bf16_units([](Device& device, Random& random) {
    const auto side = [&, step = cpu::onednn_version().starts_with("2.") ? 1 : 32] {
      return round_up<std::int64_t>(random.between(180, 230), step);
    };
    const std::int64_t rows = side();
    const std::int64_t in = side();
    const std::int64_t out = side();
    const TensorType x{{rows, in}};
    const TensorType y{{rows, out}};
    const TensorType weight{{out, in}};
    const TensorType bias{{out}};
    for (const bool option : {false, true}) {
      ops::Linear linear;
      linear.relu = option;
      ProductCase(random, make_op<ops::Linear>(linear), {x, weight, bias}, {y}, false).check(device);
      ProductCase(random, make_op<ops::LinearInputGradient>(), {y, weight}, {x}, option).check(device);
      ProductCase(random, make_op<ops::LinearWeightGradient>(), {y, x}, {weight, bias}, option).check(device);
      const TensorType a{option ? Shape{2, in, rows} : Shape{2, rows, in}};
      const TensorType b{option ? Shape{2, in, out} : Shape{2, out, in}};
      ProductCase(random, make_op<ops::MatMul>(option, !option), {a, b}, {{{2, rows, out}}}, option).check(device);
    }
  });
}

TEST_CASE("so do convolutions with many channels") {
  with_bf16_units([](Device& device, Random& random) {
    for (const ops::Window& window :
         {ops::Window{{3, 1}, {1, 1}, {1, 0}, {1, 1}}, ops::Window{{3, 3}, {2, 2}, {1, 1}, {1, 1}},
          ops::Window{{1, 1}, {1, 1}, {0, 0}, {1, 1}}}) {
      const TensorType x{{8, 128, 16, 12}, DType::f32, Layout::channels_last};
      const TensorType y{window.output_shape(x.shape, 128), DType::f32, Layout::channels_last};
      const TensorType weight = ops::convolution_weight_type(x, 128, window, 1);
      const TensorType bias{{128}};
      const bool adds = random.coin();
      ProductCase(random, make_op<ops::Convolution>(window, 1), {x, weight, bias}, {y}, false).check(device);
      ProductCase(random, make_op<ops::ConvolutionInputGradient>(window, 1), {y, weight}, {x}, adds).check(device);
      ProductCase(random, make_op<ops::ConvolutionWeightGradient>(window, 1), {y, x}, {weight, bias}, adds)
          .check(device);
    }
  });
}

TEST_CASE("a product that rounding would slow down stays in fp32") {
  with_bf16_units([](Device& device, Random& random) {
    ProductCase thin(random, make_op<ops::LinearInputGradient>(), {{{4, 700}}, {{700, 600}}}, {{{4, 600}}}, false);
    const std::vector<Values> exact = thin.run(device);
    thin.graph.nodes()[0].may_round_factors = true;
    CHECK(thin.run(device) == exact);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
