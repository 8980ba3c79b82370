#pragma once

#include <array>

#include "runtime/cuda/kernel_table.h"

// The parts of add_own_kernels, each in the file of its name.
namespace tutti::cuda {

void add_attention_kernels(KernelTable& table);
void add_averaging_kernels(KernelTable& table);
void add_batch_norm_kernels(KernelTable& table);
void add_conversion_kernels(KernelTable& table);
void add_elementwise_kernels(KernelTable& table);
void add_embedding_kernels(KernelTable& table);
void add_group_norm_kernels(KernelTable& table);
void add_indexing_kernels(KernelTable& table);
void add_last_step_kernels(KernelTable& table);
void add_layer_norm_kernels(KernelTable& table);
void add_layout_kernels(KernelTable& table);
void add_loss_kernels(KernelTable& table);
void add_low_rank_kernels(KernelTable& table);
void add_pooling_kernels(KernelTable& table);
void add_rearrange_kernels(KernelTable& table);
void add_recurrent_kernels(KernelTable& table);
void add_sequence_kernels(KernelTable& table);
void add_source_kernels(KernelTable& table);
void add_update_kernels(KernelTable& table);

inline constexpr std::array kKernelFamilies{
    add_attention_kernels,   add_averaging_kernels,  add_batch_norm_kernels, add_conversion_kernels,
    add_elementwise_kernels, add_embedding_kernels,  add_group_norm_kernels, add_indexing_kernels,
    add_last_step_kernels,   add_layer_norm_kernels, add_layout_kernels,     add_loss_kernels,
    add_low_rank_kernels,    add_pooling_kernels,    add_rearrange_kernels,  add_recurrent_kernels,
    add_sequence_kernels,    add_source_kernels,     add_update_kernels};

}  // namespace tutti::cuda
