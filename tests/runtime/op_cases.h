#pragma once

#include "runtime/math/activations.h"
#include "runtime/ops/pooling.h"
#include "tests/support/op_case.h"

// Ops on random shapes, each with a plain reference.
namespace tutti::test {

OpCase linear_case(Random& random);
OpCase activation_case(Random& random);
OpCase sum_case(Random& random);
OpCase multiply_case(Random& random);
OpCase relayout_case(Random& random);
OpCase reshape_case(Random& random);
OpCase batch_norm_case(Random& random);
OpCase fused_batch_norm_case(Random& random);

OpCase convolution_case(Random& random);
OpCase image_convolution_case(Random& random);
OpCase depthwise_convolution_case(Random& random);
OpCase shortcut_convolution_case(Random& random);
OpCase long_convolution_case(Random& random);
OpCase pieced_convolution_case(Random& random);
OpCase tiled_convolution_case(Random& random);
OpCase transposed_convolution_case(Random& random);
OpCase max_pool_case(Random& random);
OpCase average_pool_case(Random& random);
OpCase large_pool_case(Random& random);
OpCase global_pool_case(Random& random);

double plain_activation(math::ActivationKind kind, double x);

}  // namespace tutti::test
