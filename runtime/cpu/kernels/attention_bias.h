#pragma once

#include <algorithm>

#include "runtime/cpu/copy_matrix.h"
#include "runtime/ops/attention.h"

namespace tutti::cpu {

// One head's bias [queries, keys]. For use inside vectorized().
template <class T, int kBytes>
class HeadBias {
 public:
  // `head` counts the heads of all samples.
  HeadBias(const ops::AttentionSizes& size, const T* bias, std::int64_t head)
      : size_(size), bias_{bias + size.bias.of_head(head / size.heads, head % size.heads), size.bias.query} {}

  // Outside these keys, the queries' weights are all 0.
  [[nodiscard]] Range keys_that_count(Range queries) const {
    const auto counts = [](T value) { return !(value <= T(ops::kHidingBias)); };
    const bool rows_differ = size_.causal || bias_.row_stride != 0;
    Range keys{size_.steps, 0};
    // The last query tends to see the most, and then the others' remaining keys take one quick look.
    for (std::int64_t query = queries.end; query-- > (rows_differ ? queries.begin : queries.end - 1);) {
      const T* row = bias_.from(query, 0).data;
      const std::int64_t visible = size_.causal ? query + 1 : size_.steps;
      const std::int64_t first = std::find_if(row, row + visible, counts) - row;
      if (first == visible) return {0, size_.causal ? queries.end : size_.steps};  // its keys may share the weight
      keys.begin = std::min(keys.begin, first);
      int beyond = 0;
      for (std::int64_t key = keys.end; key < visible; ++key) beyond |= counts(row[key]) ? 1 : 0;
      if (beyond == 0) continue;
      for (keys.end = visible; !counts(row[keys.end - 1]);) --keys.end;
    }
    return keys;
  }

  // scores [keys, kPanel] = scale * scores + the bias. There are at most kMostKeys.
  template <std::int64_t kPanel, std::int64_t kMostKeys>
  void add_to(T* scores, std::int64_t first_query, Range keys) const {
    compiled_for(VectorBytes<kBytes>{}, [=, *this](auto) {
      const auto scale = T(size_.scale);
      const Matrix<T> part = bias_.from(first_query, keys.begin);
      if (part.row_stride == 0) {
        using V = Simd<T, kBytes>;
        for (std::int64_t key = 0; key < keys.size(); ++key) {
          unrolled<kPanel / V::kLanes>([&](int i) {
            V some;
            some.load(scores + key * kPanel + i * V::kLanes);
            some.lanes = some.lanes * scale + part.data[key];
            some.store(scores + key * kPanel + i * V::kLanes);
          });
        }
        return;
      }
      std::array<T, kMostKeys * kPanel> across;
      const std::int64_t queries = std::min(kPanel, size_.steps - first_query);
      if (queries < kPanel) std::fill_n(across.data(), keys.size() * kPanel, T(0));
      copy_matrix<kBytes>(part.transposed(), keys.size(), queries, across.data(), kPanel);
      for_lanes(0, keys.size() * kPanel, [&](std::int64_t i) { scores[i] = scores[i] * scale + across[i]; });
    });
  }

 private:
  const ops::AttentionSizes& size_;
  Matrix<T> bias_;
};

}  // namespace tutti::cpu
