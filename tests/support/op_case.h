#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/support/rig.h"

namespace tutti::test {

// One use of a differentiable op, and what it should compute.
struct OpCase {
  struct Operand {
    Shape shape;
    Values values;
    Layout layout = Layout::row_major;
    bool is_master = false;  // stays in fp32 beside bf16
  };

  std::string description;
  std::vector<Operand> operands;
  std::function<TensorId(Rig&, const std::vector<TensorId>&)> build;
  std::function<Values(const std::vector<Values>&)> reference;
  std::string fused_away{};  // NOLINT(readability-redundant-member-init): an op of which fusion must leave no node

  void add_operand(Random& random, const Shape& shape, Layout layout = Layout::row_major) {
    operands.push_back({shape, random.values(element_count(shape)), layout});
  }
};

// Checks the output in both dtypes against the reference, each operand's fp64 gradient against finite differences, and
// its fp32 gradient against that. Half of the time, the gradients are added to earlier ones.
void check_op(Device& device, const OpCase& op, Random& random);

// Checks the output in bf16 and fp16 against the reference, and the gradients against those in fp64, on inputs that
// bf16 holds.
void check_op_in_16_bits(Device& device, OpCase op, Random& random);

}  // namespace tutti::test
