#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/low_rank.cuh"

namespace tutti::cuda {
namespace {

// A launch with a row of blocks for each entry of a table, wide enough for the entry that needs the most threads.
template <class Entry, class Threads>
Launch launch_for_each(const KernelRequest& request, const std::vector<Entry>& entries, Threads threads) {
  std::int64_t most = 0;
  for (const Entry& entry : entries) most = std::max(most, threads(entry));
  Launch launch = launch_for(request, most, 2 * kReductionBlocksPerMultiprocessor);
  launch.grid.y = static_cast<unsigned>(entries.size());
  return launch;
}

Launch block_for_each(const KernelRequest& request, const ops::LowRankLayout& layout) {
  return {request.stream, dim3(1, static_cast<unsigned>(layout.matrices.size())), kBlockSumBytes<kGroup>};
}

template <class T>
class WholeCopy {
 public:
  WholeCopy(const KernelRequest& request, const std::vector<ops::WholeTensor>& tensors)
      : table_(request.device, tensors),
        launch_(launch_for_each(request, tensors, [](const ops::WholeTensor& x) { return x.count; })) {}

  void operator()(const T* from, T* to, bool packs) const {
    if (launch_.grid.y > 0) launch_(copy_whole<T>, table_.get(), from, to, packs);
  }

 private:
  Constants<ops::WholeTensor> table_;
  Launch launch_;
};

// One side's product, whose sums are cut into slices so that a matrix of any shape fills the GPU.
template <class T>
struct SlicedProduct {
  std::vector<Slices> slices;
  std::int64_t partial_count = 0;

  SlicedProduct(const ops::LowRankLayout& layout, bool is_left) {
    for (const ops::FactoredMatrix& m : layout.matrices) {
      slices.push_back(is_left ? Slices{ceil_div(m.columns, kSliceColumns), layout.rank * m.rows, partial_count, m.left}
                               : Slices{ceil_div(m.rows, kSliceRows), layout.rank * m.columns, partial_count, m.right});
      partial_count += slices.back().count * slices.back().values;
    }
  }

  [[nodiscard]] Launch sum_launch(const KernelRequest& request) const {
    return launch_for_each(request, slices, [](const Slices& each) { return each.values; });
  }
  [[nodiscard]] std::size_t bytes() const { return sizeof(T) * partial_count; }
};

template <class T>
KernelPointer low_rank_left(const ops::LowRankLeft& op, const KernelRequest& request) {
  const ops::LowRankLayout& layout = op.layout;
  const SlicedProduct<T> product(layout, true);
  const Launch multiply =
      launch_for_each(request, layout.matrices, [](const auto& m) { return left_tiles(m) * kWarpSize; });
  return make_kernel(
      [multiply, rank = layout.rank, sum = product.sum_launch(request), copy = WholeCopy<T>(request, layout.whole),
       matrices = Constants(request.device, layout.matrices),
       slices = Constants(request.device, product.slices)](const Operands& operands) {
        T* partials = reinterpret_cast<T*>(operands.workspace);
        copy(operands.in<T>(0), operands.out<T>(0), true);
        multiply(multiply_left<T>, matrices.get(), slices.get(), rank, operands.in<T>(0), operands.in<T>(1),
                 operands.out<T>(1), partials);
        sum(add_slices<T>, slices.get(), partials, operands.out<T>(0), nullptr);
      },
      product.bytes());
}

template <class T>
KernelPointer low_rank_right(const ops::LowRankRight& op, const KernelRequest& request) {
  const ops::LowRankLayout& layout = op.layout;
  const SlicedProduct<T> product(layout, false);
  const Launch multiply =
      launch_for_each(request, layout.matrices, [](const auto& m) { return right_tiles(m) * kWarpSize; });
  return make_kernel(
      [multiply, rank = layout.rank, sum = product.sum_launch(request), blocks = block_for_each(request, layout),
       matrices = Constants(request.device, layout.matrices),
       slices = Constants(request.device, product.slices)](const Operands& operands) {
        T* partials = reinterpret_cast<T*>(operands.workspace);
        blocks(orthonormalize<T>, matrices.get(), rank, operands.out<T>(2),
               reinterpret_cast<double*>(operands.workspace));
        multiply(multiply_right<T>, matrices.get(), slices.get(), rank, operands.in<T>(0), operands.out<T>(2),
                 partials);
        sum(add_slices<T>, slices.get(), partials, operands.out<T>(0), operands.out<T>(1));
      },
      std::max(product.bytes(), sizeof(double) * layout.left_count));
}

template <class T>
KernelPointer low_rank_product(const ops::LowRankProduct& op, const KernelRequest& request) {
  const ops::LowRankLayout& layout = op.layout;
  const Launch multiply =
      launch_for_each(request, layout.matrices, [](const auto& m) { return product_tiles(m) * kWarpSize; });
  return make_kernel(
      [multiply, rank = layout.rank, blocks = block_for_each(request, layout),
       copy = WholeCopy<T>(request, layout.whole),
       matrices = Constants(request.device, layout.matrices)](const Operands& operands) {
        auto* is_sound = reinterpret_cast<bool*>(operands.workspace);
        copy(operands.in<T>(0), operands.out<T>(0), false);
        blocks(renew_factors<T>, matrices.get(), rank, operands.in<T>(2), operands.out<T>(2), is_sound);
        multiply(multiply_out<T>, matrices.get(), rank, is_sound, operands.in<T>(0), operands.in<T>(1),
                 operands.in<T>(2), operands.out<T>(0), operands.out<T>(1));
      },
      sizeof(bool) * layout.matrices.size());
}

}  // namespace

void add_low_rank_kernels(KernelTable& table) {
  table.add<ops::LowRankLeft>(low_rank_left<float>, low_rank_left<double>);
  table.add<ops::LowRankRight>(low_rank_right<float>, low_rank_right<double>);
  table.add<ops::LowRankProduct>(low_rank_product<float>, low_rank_product<double>);
}

}  // namespace tutti::cuda
