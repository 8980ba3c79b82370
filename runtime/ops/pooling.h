#pragma once

#include "runtime/graph/graph.h"
#include "runtime/ops/window.h"

// Images are channels_last.
namespace tutti::ops {

enum class PoolKind : std::uint8_t { max, average };

struct PoolPass : Op {
  PoolKind kind;
  Window window;

  PoolPass(PoolKind kind, Window window) : kind(kind), window(std::move(window)) {}
  [[nodiscard]] std::vector<std::string> describe() const override;
};

// x -> y, winners (max only). A winner is the row-major index in the window of the first maximum.
struct Pool : PoolPass {
  // A ReLU before or after a max pool; the two commute. Where it clips, the winner is -1.
  bool relu = false;

  using PoolPass::PoolPass;
  [[nodiscard]] std::string_view name() const override { return "pool"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, winners (max only) -> dx
struct PoolGradient : PoolPass {
  using PoolPass::PoolPass;
  [[nodiscard]] std::string_view name() const override { return "pool_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

TensorId pool(Graph& graph, TensorId x, PoolKind kind, const Window& window);

// [N, C, spatial...] -> [N, C]
TensorId global_pool(Graph& graph, TensorId x, PoolKind kind);

}  // namespace tutti::ops
