#pragma once

#include <array>

#include "runtime/comm/communicator.h"
#include "runtime/device/kernel_table.h"

namespace tutti::cpu {

struct KernelRequest : NodeTypes {
  Communicator& communicator;
};

using KernelTable = KernelTableFor<KernelRequest>;

// A 16-bit node, as its fp32 kernel on widened copies in the workspace. It rounds where a GPU would, and is no faster.
KernelPointer widened_kernel(const KernelTable& table, const KernelRequest& request);

// One for each file in kernels/.
void add_attention_kernels(KernelTable& table);
void add_averaging_kernels(KernelTable& table);
void add_batch_norm_kernels(KernelTable& table);
void add_collective_kernels(KernelTable& table);
void add_convolution_kernels(KernelTable& table);
void add_elementwise_kernels(KernelTable& table);
void add_embedding_kernels(KernelTable& table);
void add_group_norm_kernels(KernelTable& table);
void add_indexing_kernels(KernelTable& table);
void add_layer_norm_kernels(KernelTable& table);
void add_layout_kernels(KernelTable& table);
void add_linear_kernels(KernelTable& table);
void add_loss_kernels(KernelTable& table);
void add_low_rank_kernels(KernelTable& table);
void add_map_kernels(KernelTable& table);
void add_matmul_kernels(KernelTable& table);
void add_pooling_kernels(KernelTable& table);
void add_precision_kernels(KernelTable& table);
void add_rearrange_kernels(KernelTable& table);
void add_recurrent_kernels(KernelTable& table);
void add_sequence_kernels(KernelTable& table);
void add_source_kernels(KernelTable& table);
void add_update_kernels(KernelTable& table);

inline constexpr std::array kKernelFamilies{
    add_attention_kernels,   add_averaging_kernels,   add_batch_norm_kernels, add_collective_kernels,
    add_convolution_kernels, add_elementwise_kernels, add_embedding_kernels,  add_group_norm_kernels,
    add_indexing_kernels,    add_layer_norm_kernels,  add_layout_kernels,     add_linear_kernels,
    add_loss_kernels,        add_low_rank_kernels,    add_map_kernels,        add_matmul_kernels,
    add_pooling_kernels,     add_precision_kernels,   add_rearrange_kernels,  add_recurrent_kernels,
    add_sequence_kernels,    add_source_kernels,      add_update_kernels};

}  // namespace tutti::cpu
