#pragma once

#include <vector>

#include "io/loader/split.h"
#include "runtime/graph/graph.h"
#include "trainer/spec/run_spec.h"

namespace tutti {

// What the loader delivers, and how that becomes the first layer's input. Bytes travel as they are, at a quarter of the
// size, and the device normalises them.
struct ModelInput {
  TensorType type;  // of the largest share
  OpPointer normalize;
  DType precision = DType::f32;
  bool shares_differ = false;  // by one sample, in a full batch

  TensorId convert(Graph& graph, TensorId delivered) const;
};

// Only axes of length 1, or one side being flat, may differ. Anything else would pair up the wrong values.
bool same_values(Shape a, Shape b);

// By data.validation.fraction.
std::int64_t held_out_rows(const DataSpec& data, const io::Source& source);

// A run's splits, whose fields are the input and the target.
class RunData {
 public:
  static constexpr std::size_t kInput = 0;
  static constexpr std::size_t kTarget = 1;

  // Reads shapes, but no values.
  RunData(const RunSpec& spec, RankPlace place);

  [[nodiscard]] const io::Split& train() const { return splits_[0]; }
  std::vector<io::Split>& splits() { return splits_; }
  [[nodiscard]] const std::vector<io::Split>& splits() const { return splits_; }

  [[nodiscard]] ModelInput model_input() const;
  [[nodiscard]] bool normalises_input() const;

  // Has the input checked against a table of `rows`, and delivered as i32.
  void read_input_as_ids(const std::string& layer, std::int64_t rows);

  // Rejects targets that do not suit the model's output under the loss, and has them read as the loss needs.
  void fit_targets(const TensorType& output);

  // Collective. Caches or streams the data in data.memory on each node, or in `spare_memory` if that is less.
  void prepare(Communicator& communicator, std::size_t spare_memory);

 private:
  void check_target_fits(const io::Split& split, const Shape& wanted_sample, std::int64_t classes) const;

  const RunSpec& spec_;
  std::vector<io::Split> splits_;
};

}  // namespace tutti
