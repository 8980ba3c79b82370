#include <array>
#include <vector>

#include "runtime/cpu/kernels/convolution_pieces.h"
#include "runtime/cpu/partial_sums.h"

// A weight gradient is the product of the patches of x, [patch, pixels], and dy, [pixels, out]. This kernel reads the
// patches in place, from a padded copy of a small piece of x, and its vectors run along `out`. So its speed does not
// depend on the count of input channels.
namespace tutti::cpu {
namespace {

using Pieces = ConvolutionPieces;

constexpr int kTileRows = 6;  // of two vectors each: with the factors, that fills 16 registers
constexpr std::int64_t kWidestTile = 32;
constexpr std::int64_t kRun = Pieces::kRun;

// Adds to `sums` the products of kTileRows patch entries and a panel of dy.
template <int kBytes>
void multiply_tile(const float* x, const std::int32_t* entries, const std::int32_t* origins, const float* panel,
                   std::int64_t pixels, float* sums) {
  using V = Simd<float, kBytes>;
  std::array<const float*, kTileRows> row_storage;
  std::array<V, std::size_t{2} * kTileRows> tile_storage{};
  const float** rows = row_storage.data();
  V* tile = tile_storage.data();
  unrolled<kTileRows>([&](int r) { rows[r] = x + entries[r]; });
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel, panel += 2 * V::kLanes) {
    unrolled<2 * kTileRows>([&](int i) {
      V factor;
      factor.load(panel + i % 2 * V::kLanes);
      tile[i].lanes += rows[i / 2][origins[pixel]] * factor.lanes;
    });
  }
  unrolled<2 * kTileRows>([&](int i) {
    V earlier;
    earlier.load(sums + i * V::kLanes);
    tile[i].lanes += earlier.lanes;
    tile[i].store(sums + i * V::kLanes);
  });
}

// Each thread sums its pieces into panels [patch and one row for the bias, tile width], which are then added up.
class DirectWeightGradient : public Kernel {
 public:
  DirectWeightGradient(const ConvolutionProblem& problem, const Pieces& pieces)
      : problem_(problem),
        pieces_(pieces),
        origins_(pieces.origins()),
        entries_(pieces.entries(kTileRows)),
        out_(problem.y[1]),
        patch_(element_count(axes_from(problem.weight, 1))),
        sums_length_((std::ssize(entries_) + 1) * round_up(out_, kWidestTile)),
        copy_length_(round_up(pieces.offset(pieces.padded_planes(), 0, 0), kWidestTile)) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return sizeof(float) * part_length() * thread_count(); }

  void run(const Operands& operands) override {
    auto* workspace = reinterpret_cast<float*>(operands.workspace);
    const int parts = parallel_ranges(pieces_.count(), 1, [&](Range pieces, int part) {
      vectorized(
          [&](auto bytes) { sum_pieces<decltype(bytes)::value>(operands, pieces, workspace + part * part_length()); });
    });
    add_up_parts(workspace, sums_length_, part_length(), parts);
    std::int64_t width = 0;
    vectorized([&](auto bytes) { width = 2 * Simd<float, decltype(bytes)::value>::kLanes; });
    for_each_row(out_, rows_per_thread(patch_), [&, width](std::int64_t out) {
      const float* sums = workspace + out / width * width * (std::ssize(entries_) + 1) + out % width;
      const auto store = [&](std::size_t output, std::int64_t at, std::int64_t row) {
        float& gradient = operands.out<float>(output)[at];
        gradient = sums[row * width] + (problem_.accumulates[output] ? gradient : 0);
      };
      for (std::int64_t entry = 0; entry < patch_; ++entry) store(0, out * patch_ + entry, entry);
      if (problem_.bias) store(1, out, std::ssize(entries_));
    });
  }

 private:
  [[nodiscard]] std::int64_t part_length() const { return sums_length_ + copy_length_ + kRun * kWidestTile; }

  template <int kBytes>
  void sum_pieces(const Operands& operands, Range pieces, float* sums) const {
    constexpr std::int64_t kWidth = 2 * Simd<float, kBytes>::kLanes;
    const std::int64_t rows = std::ssize(entries_);
    float* copy = sums + sums_length_;
    float* panel = copy + copy_length_;
    std::fill_n(sums, part_length(), 0.0F);
    for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      const Range pixels = pieces_.fetch<kBytes>(piece, operands.in<float>(1), copy);
      const std::int64_t runs = ceil_div(pixels.size(), kRun);
      for (std::int64_t index = 0; index < runs; ++index) {
        const Range run = share_of(pixels.size(), index, runs);
        for (std::int64_t first = 0; first < out_; first += kWidth) {
          const Matrix<float> dy{operands.in<float>(0) + (pixels.begin + run.begin) * out_ + first, out_};
          copy_matrix<kBytes>(dy, run.size(), std::min(kWidth, out_ - first), panel, kWidth);
          float* own = sums + first * (rows + 1);
          compiled_for(VectorBytes<kBytes>{},
                       [=, entries = entries_.data(), origins = origins_.data() + run.begin](auto) {
                         for (std::int64_t row = 0; row < rows; row += kTileRows) {
                           multiply_tile<kBytes>(copy, entries + row, origins, panel, run.size(), own + row * kWidth);
                         }
                       });
          if (problem_.bias) add_columns<kBytes>(panel, run.size(), own + rows * kWidth);
        }
      }
    }
  }

  template <int kBytes>
  static void add_columns(const float* panel, std::int64_t pixels, float* sums) {
    constexpr std::int64_t kWidth = 2 * Simd<float, kBytes>::kLanes;
    std::array<float, kWidth> storage{};
    float* own = storage.data();
    for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
      for_lanes(0, kWidth, [&](std::int64_t i) { own[i] += panel[pixel * kWidth + i]; });
    }
    for_lanes(0, kWidth, [&](std::int64_t i) { sums[i] += own[i]; });
  }

  ConvolutionProblem problem_;
  Pieces pieces_;
  std::vector<std::int32_t> origins_, entries_;
  std::int64_t out_, patch_, sums_length_, copy_length_;
};

}  // namespace

bool direct_weight_gradient_pays(const ConvolutionProblem& problem) {
  if (vector_level() == VectorLevel::baseline || problem.y[1] < 8) return false;  // half-empty vectors
  if (problem.x[1] < 16) return true;  // oneDNN's kernels then run at a quarter of their speed
  // With more channels the gain is smaller, measured on AVX2 only, and lost if threads have too few pieces to share.
  const int threads = thread_count();
  return vector_level() == VectorLevel::avx2 && (threads == 1 || Pieces(problem).count() >= std::int64_t{4} * threads);
}

KernelPointer direct_weight_gradient(const ConvolutionProblem& problem) {
  constexpr double kLargestCopy = 1 << 23;
  if (problem.groups != 1) return nullptr;
  const Pieces pieces(problem);
  const double copy = double(pieces.padded_planes()) * double(pieces.lines.padded()) * double(pieces.columns.padded()) *
                      double(pieces.pitch);
  return copy > kLargestCopy ? nullptr : std::make_unique<DirectWeightGradient>(problem, pieces);
}

}  // namespace tutti::cpu
