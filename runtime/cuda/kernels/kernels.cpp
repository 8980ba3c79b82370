#include "runtime/cuda/kernels/kernels.h"

namespace tutti::cuda {

void add_own_kernels(KernelTable& table) {
  for (const auto add_kernels :
       {add_attention_kernels, add_averaging_kernels, add_batch_norm_kernels, add_conversion_kernels,
        add_elementwise_kernels, add_embedding_kernels, add_group_norm_kernels, add_last_step_kernels,
        add_layer_norm_kernels, add_layout_kernels, add_loss_kernels, add_low_rank_kernels, add_pooling_kernels,
        add_rearrange_kernels, add_recurrent_kernels, add_sequence_kernels, add_update_kernels}) {
    add_kernels(table);
  }
}

}  // namespace tutti::cuda
