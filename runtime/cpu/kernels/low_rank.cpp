#include "runtime/ops/low_rank.h"

#include <numeric>
#include <span>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/thin_products.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/low_rank.h"

// What all ranks must get alike (P, the gradient and the factors) depends neither on the thread count nor on the width
// of a vector.
namespace tutti::cpu {
namespace {

using ops::FactoredMatrix;

// So many columns of Q and of a group of rows stay in the cache together.
constexpr std::int64_t kStrip = 2048;

std::int64_t row_grain(const FactoredMatrix& m) {
  return round_up<std::int64_t>(rows_per_thread(m.columns), kRowGroup);
}

template <class T>
void multiply_left(const FactoredMatrix& m, int rank, const T* gradient, const T* q, T* residual, T* p) {
  parallel_ranges(m.rows, row_grain(m), [&](Range rows, int /*part*/) {
    vectorized([=]<int kBytes>(VectorBytes<kBytes>) {
      for (std::int64_t row = rows.begin; row < rows.end; row += 2) {
        const std::int64_t count = std::min<std::int64_t>(2, rows.end - row);
        for_lanes(row * m.columns, (row + count) * m.columns, [=](std::int64_t i) { residual[i] += gradient[i]; });
        dot_rows<kBytes, T>({residual + row * m.columns, count, m.columns}, {q, rank, m.columns}, m.columns,
                            [=](int i, std::int64_t k, T sum) { p[k * m.rows + row + i] = sum; });
      }
    });
  });
}

template <class T>
KernelPointer low_rank_left(const ops::LowRankLeft& op, const KernelRequest& /*request*/) {
  return make_kernel([layout = op.layout](const Operands& operands) {
    const T* gradients = operands.in<T>(0);
    T* left = operands.out<T>(0);
    for (const ops::WholeTensor& x : layout.whole) std::copy_n(gradients + x.gradient, x.count, left + x.left);
    for (const FactoredMatrix& m : layout.matrices) {
      multiply_left(m, layout.rank, gradients + m.gradient, operands.in<T>(1) + m.factor,
                    operands.out<T>(1) + m.residual, left + m.left);
    }
  });
}

template <class T>
double dot(const T* a, const T* b, std::int64_t count) {
  double sum = 0;
  vectorized([=, &sum](auto) { sum = sum_lanes<double>(count, [=](std::int64_t i) { return double{a[i]} * b[i]; }); });
  return sum;
}

// Gram-Schmidt, twice over: once leaves nearly parallel columns far from orthogonal.
template <class T>
void orthonormalize(T* p, std::int64_t rows, int rank, double* wide) {
  std::copy_n(p, rank * rows, wide);
  for (int k = 0; k < rank; ++k) {
    double* column = wide + k * rows;
    const double before = dot(column, column, rows);
    for (int turn = 0; turn < 2 * k; ++turn) {
      const double* earlier = wide + turn % k * rows;
      vectorized([=, overlap = dot(earlier, column, rows)](auto) {
        for_lanes(0, rows, [=](std::int64_t i) { column[i] -= overlap * earlier[i]; });
      });
    }
    const double scale = math::unit_scale(before, dot(column, column, rows));
    for_lanes(0, rows, [=](std::int64_t i) { p[k * rows + i] = T(column[i] *= scale); });
  }
}

// Threads share out the columns if each gets a long run of them. Else they share out the rows, and their Qs are added.
bool splits_rows(const FactoredMatrix& m) { return m.columns < std::int64_t{512} * thread_count(); }

template <class T>
void multiply_right(const FactoredMatrix& m, int rank, const T* matrix, const T* p, T* q, T* partials) {
  const auto multiply = [=](Range rows, Range columns, T* result) {
    vectorized([=]<int kBytes>(VectorBytes<kBytes>) {
      for (std::int64_t j = columns.begin; j < columns.end; j += kStrip) {
        combine_rows<kBytes, T>({result + j, rank, m.columns},
                                {matrix + rows.begin * m.columns + j, rows.size(), m.columns},
                                {p + rows.begin, m.rows, 1}, 1, false, std::min(kStrip, columns.end - j));
      }
    });
  };
  if (!splits_rows(m)) {
    parallel_ranges(m.columns, kAlignment, [&](Range columns, int /*part*/) { multiply({0, m.rows}, columns, q); });
    return;
  }
  const std::int64_t count = rank * m.columns;
  const int parts = parallel_ranges(m.rows, row_grain(m), [&](Range rows, int part) {
    multiply(rows, {0, m.columns}, part == 0 ? q : partials + (part - 1) * count);
  });
  if (parts == 1) return;
  parallel_ranges(count, rows_per_thread(parts), [&](Range range, int /*part*/) {
    for (const T* partial = partials; partial < partials + (parts - 1) * count; partial += count) {
      for_lanes(range.begin, range.end, [=](std::int64_t i) { q[i] += partial[i]; });
    }
  });
}

template <class T>
KernelPointer low_rank_right(const ops::LowRankRight& op, const KernelRequest& request) {
  const int rank = op.layout.rank;
  std::size_t bytes = sizeof(double) * request.output(2).count();
  for (const FactoredMatrix& m : op.layout.matrices) {
    if (splits_rows(m)) bytes = std::max(bytes, sizeof(T) * (thread_count() - 1) * rank * m.columns);
  }
  return make_kernel(
      [rank, matrices = op.layout.matrices, count = request.output(0).count()](const Operands& operands) {
        T* left = operands.out<T>(2);
        parallel_ranges(std::ssize(matrices), 1, [&](Range range, int /*part*/) {
          for (const FactoredMatrix& m : std::span(matrices).subspan(range.begin, range.size())) {
            orthonormalize(left + m.left, m.rows, rank, reinterpret_cast<double*>(operands.workspace) + m.left);
          }
        });
        for (const FactoredMatrix& m : matrices) {
          multiply_right(m, rank, operands.in<T>(0) + m.residual, left + m.left, operands.out<T>(0) + m.right,
                         reinterpret_cast<T*>(operands.workspace));
        }
        std::copy_n(operands.out<T>(0), count, operands.out<T>(1));
      },
      bytes);
}

// Gives whether the estimate is sound.
template <class T>
bool renew_factor(const T* q, std::int64_t columns, int rank, T* factor) {
  std::array<double, ops::kHighestRank> squares{};
  for (int k = 0; k < rank; ++k) squares[k] = dot(q + k * columns, q + k * columns, columns);
  const bool is_sound = math::is_sound_estimate(std::accumulate(squares.begin(), squares.end(), 0.0));
  for (int k = 0; k < rank; ++k) {
    for_lanes(k * columns, (k + 1) * columns, [=, norm = std::sqrt(squares[k])](std::int64_t i) {
      factor[i] = T(math::next_factor(q[i], norm, is_sound, i));
    });
  }
  return is_sound;
}

template <class T>
void multiply_out(const FactoredMatrix& m, int rank, const T* p, const T* own_q, const T* q, T* gradient, T* residual) {
  parallel_ranges(m.rows, row_grain(m), [&](Range rows, int /*part*/) {
    vectorized([=]<int kBytes>(VectorBytes<kBytes>) {
      for (std::int64_t j = 0; j < m.columns; j += kStrip) {
        const std::int64_t length = std::min(kStrip, m.columns - j);
        for (std::int64_t row = rows.begin; row < rows.end; row += kRowGroup) {
          const std::int64_t count = std::min<std::int64_t>(kRowGroup, rows.end - row);
          const std::int64_t at = row * m.columns + j;
          const Matrix<T> weights{p + row, 1, m.rows};
          combine_rows<kBytes, T>({gradient + at, count, m.columns}, {q + j, rank, m.columns}, weights, 1, false,
                                  length);
          combine_rows<kBytes, T>({residual + at, count, m.columns}, {own_q + j, rank, m.columns}, weights, -1, true,
                                  length);
        }
      }
    });
  });
}

template <class T>
KernelPointer low_rank_product(const ops::LowRankProduct& op, const KernelRequest& /*request*/) {
  return make_kernel([layout = op.layout](const Operands& operands) {
    const T* left = operands.in<T>(0);
    T* gradients = operands.out<T>(0);
    for (const ops::WholeTensor& x : layout.whole) std::copy_n(left + x.left, x.count, gradients + x.gradient);
    // From the last, which is the likeliest to be in the cache still.
    for (auto m = layout.matrices.rbegin(); m != layout.matrices.rend(); ++m) {
      const T* q = operands.in<T>(2) + m->right;
      T* residual = operands.out<T>(1) + m->residual;
      multiply_out(*m, layout.rank, left + m->left, operands.in<T>(1) + m->right, q, gradients + m->gradient, residual);
      if (!renew_factor(q, m->columns, layout.rank, operands.out<T>(2) + m->factor)) {
        std::fill_n(residual, m->rows * m->columns, T(0));
      }
    }
  });
}

}  // namespace

void add_low_rank_kernels(KernelTable& table) {
  table.add<ops::LowRankLeft>(low_rank_left<float>, low_rank_left<double>);
  table.add<ops::LowRankRight>(low_rank_right<float>, low_rank_right<double>);
  table.add<ops::LowRankProduct>(low_rank_product<float>, low_rank_product<double>);
}

}  // namespace tutti::cpu
