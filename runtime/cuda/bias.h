#pragma once

#include "runtime/cuda/kernel_table.h"

// What follows a library's product where the library does not do it. Each returns `product` if there is nothing to add.
namespace tutti::cuda {

// For x, weight, bias -> y, with the channels innermost in y.
KernelPointer then_bias_and_relu(KernelPointer product, const KernelRequest& request, bool add_bias, bool relu);

// For dy, x -> dweight, dbias or absent.
KernelPointer then_bias_gradient(KernelPointer product, const KernelRequest& request);

// For a product that can only overwrite its first output, where the node adds to it.
KernelPointer then_accumulate(KernelPointer product, const KernelRequest& request);

}  // namespace tutti::cuda
