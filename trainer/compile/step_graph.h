#pragma once

#include "trainer/compile/replica_layout.h"

namespace tutti {

// A training step by its place in its window, or a validation step. A window's last step includes the averaging.
// `warmup` is `only` with a plain average, in a run whose others are not.
enum class Stage : std::uint8_t { only, warmup, first, middle, last, validation };

// The layer of the first node after the backward pass.
inline constexpr const char* kAfterModel = "(optimizer)";

Stage stage_of(const SyncSpec& sync, std::int64_t iteration, Range window);

Graph stage_graph(const RunSpec& spec, ReplicaLayout& layout, Stage stage);

}  // namespace tutti
