// An interpreter: each instruction runs over a tile that stays in the level 1 cache, so a fused chain passes over
// memory once, and the cluster needs no compiler.

#include "runtime/ops/map.h"

#include <cstring>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/kernels/map_functions.h"
#include "runtime/cpu/kernels/map_tiles.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/divisor.h"

namespace tutti::cpu {
namespace {

using math::Function;
using ops::Map;

constexpr std::int64_t kTileValues = 512;
constexpr std::size_t kMostAccesses = Map::kMostInputs + Map::kMostPositions + 1;

// Cuts a Map's indices into tiles over two of its axes. A task is the tiles that share their part of the output.
class Tiling {
 public:
  struct Place {
    std::array<std::int64_t, kMostAccesses> offsets;
    std::int64_t rows, columns;
  };

  explicit Tiling(Map map) {
    const std::vector<ops::Access*> accesses = map.accesses();
    while (map.shape.size() < 2) {
      map.shape.insert(map.shape.begin(), 1);
      for (ops::Access* access : accesses) access->strides.insert(access->strides.begin(), 0);
    }
    choose_axes(map);
    for (const ops::Access* access : accesses) {
      start_.offsets.at(tiles_.size()) = access->offset;
      tiles_.push_back({0, 0, access->strides[row_axis_], access->strides[column_axis_]});
    }
    for (const bool is_reduced : {true, false}) {
      for (std::size_t axis = map.shape.size(); axis-- > 0;) {
        if ((map.output.strides[axis] == 0) != is_reduced) continue;
        const std::int64_t step = axis == row_axis_ ? start_.rows : (axis == column_axis_ ? start_.columns : 1);
        Loop loop{math::Divisor(ceil_div(map.shape[axis], step)), axis, map.shape[axis], step, {}};
        for (const ops::Access* access : accesses) loop.strides.push_back(access->strides[axis] * step);
        (is_reduced ? tiles_per_task_ : tasks_) *= loop.count.value();
        if (loop.count.value() > 1) loops_.push_back(std::move(loop));
      }
    }
  }

  [[nodiscard]] std::int64_t tasks() const { return tasks_; }
  [[nodiscard]] std::int64_t tiles_per_task() const { return tiles_per_task_; }
  [[nodiscard]] std::int64_t tile_values() const { return start_.rows * start_.columns; }

  [[nodiscard]] Place place_of(std::int64_t tile) const {
    Place place = start_;
    for (const Loop& loop : loops_) {
      const auto [rest, index] = loop.count.divide(tile);
      tile = rest;
      for (std::size_t i = 0; i < loop.strides.size(); ++i) place.offsets[i] += index * loop.strides[i];
      if (loop.axis == row_axis_) place.rows = std::min(loop.step, loop.length - index * loop.step);
      if (loop.axis == column_axis_) place.columns = std::min(loop.step, loop.length - index * loop.step);
    }
    return place;
  }

  // `access` counts as in Map::accesses().
  [[nodiscard]] Tile tile(std::size_t access, const Place& place) const {
    return {place.rows, place.columns, tiles_[access].row_stride, tiles_[access].column_stride};
  }

 private:
  struct Loop {
    math::Divisor count;
    std::size_t axis;
    std::int64_t length, step;
    Shape strides;
  };

  void choose_axes(const Map& map) {
    constexpr std::int64_t kShortestRow = 8;
    constexpr std::int64_t kLine = 16;
    const Shape& shape = map.shape;
    column_axis_ = shape.size() - 1;
    row_axis_ = shape.size() - 2;
    // An input that runs the other way is read in whole cache lines too.
    bool is_transposed = false;
    for (const auto& [strides, offset] : map.inputs) {
      const auto unit = std::ranges::find(strides, 1);
      if (is_transposed || std::abs(strides.back()) <= 1 || unit == strides.end()) continue;
      row_axis_ = unit - strides.begin();
      is_transposed = true;
    }
    if (shape[column_axis_] < kShortestRow && shape[row_axis_] > 2 * shape[column_axis_]) {
      std::swap(row_axis_, column_axis_);
      is_transposed = true;
    }
    const std::int64_t widest = kTileValues / (is_transposed ? std::min(shape[row_axis_], kLine) : 1) / kLine * kLine;
    const std::int64_t length = shape[column_axis_];
    start_.columns = std::min(length, round_up(ceil_div(length, ceil_div(length, widest)), kLine));
    start_.rows = std::min(shape[row_axis_], kTileValues / start_.columns);
    if (is_transposed && start_.rows < shape[row_axis_]) start_.rows -= start_.rows % kShortestRow;
  }

  std::size_t row_axis_ = 0, column_axis_ = 0;
  Place start_{};
  std::vector<Tile> tiles_;
  std::vector<Loop> loops_;  // innermost first
  std::int64_t tasks_ = 1, tiles_per_task_ = 1;
};

template <class T>
class MapKernel : public Kernel {
 public:
  MapKernel(const Map& map, const KernelRequest& request)
      : map_(map),
        tiling_(map),
        result_(request.output(0)),
        output_(map.inputs.size() + map.positions.size()),
        accumulates_(request.node.accumulates[0]),
        reduces_(map.reduces()),
        clears_(map.rest == Map::Rest::zero && !accumulates_ && place_count(map.shape, map.output) < result_.count()) {
    compile(request);
    math::with_stored_type(result_.dtype, [&]<class Stored>(Stored) {
      store_ = store_tile<T, Stored>;
      store_totals_ = store_tile<double, Stored>;
    });
    using enum math::Combine;
    fold_ = std::array{fold_tile<T, sum>, fold_tile<T, max>, fold_tile<T, min>}.at(static_cast<int>(map.combine));
    const std::int64_t threads = parts_for(element_count(map.shape), kValuesPerThread);
    parts_per_task_ = std::clamp<std::int64_t>(threads / tiling_.tasks(), 1, tiling_.tiles_per_task());
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return thread_count() * (kTotalsBytes + buffer_bytes());
  }

  void run(const Operands& operands) override {
    std::byte* y = operands.outputs[0];
    if (const std::byte* base = map_.has_base() ? operands.inputs[0] : nullptr;
        clears_ || (base != nullptr && base != y)) {
      parallel_ranges(static_cast<std::int64_t>(result_.bytes()), 4 * kValuesPerThread, [&](Range bytes, int) {
        if (base == nullptr) std::memset(y + bytes.begin, 0, bytes.size());
        if (base != nullptr) std::memcpy(y + bytes.begin, base + bytes.begin, bytes.size());
      });
    }
    const std::int64_t units = tiling_.tasks() * parts_per_task_;
    const std::int64_t grain = ceil_div(kValuesPerThread, tiling_.tile_values() * tiling_.tiles_per_task());
    parallel_ranges(units, parts_per_task_ > 1 ? 1 : grain, [&](Range range, int thread) {
      Machine machine(*this, operands, thread);
      for (std::int64_t unit = range.begin; unit < range.end; ++unit) {
        if (reduces_) reduce(machine, operands, unit, thread);
        if (!reduces_) write(machine, y, unit);
      }
    });
    // Each part of a task had a thread of its own.
    for (std::int64_t task = 0; parts_per_task_ > 1 && task < tiling_.tasks(); ++task) {
      double* totals = totals_of(operands, task * parts_per_task_);
      for (std::int64_t part = 1; part < parts_per_task_; ++part) {
        const double* more = totals_of(operands, task * parts_per_task_ + part);
        for (std::int64_t i = 0; i < kTileValues; ++i) totals[i] = math::combined(map_.combine, totals[i], more[i]);
      }
      store_totals(totals, y, task);
    }
  }

 private:
  static constexpr std::size_t kTotalsBytes = kTileValues * sizeof(double);
  // A line more, so that buffers fall into different sets of the cache.
  static constexpr std::int64_t kBufferValues = kTileValues + kAlignment / sizeof(T);

  struct Step : ops::Instruction {
    std::int64_t buffer = 0;
    FunctionLoop<T> loop = nullptr;
    void (*load)(const std::byte*, Tile, T*) = nullptr;
    DType dtype = DType::f32;
  };

  // One thread's buffers.
  class Machine {
   public:
    Machine(const MapKernel& kernel, const Operands& operands, int thread)
        : kernel_(kernel),
          operands_(operands),
          buffers_(reinterpret_cast<T*>(kernel.totals_of(operands, thread) + kTileValues)) {
      for (const Step& step : kernel.steps_) {
        if (step.function != Function::constant) continue;
        std::fill_n(buffers_ + step.buffer * kBufferValues, kernel.tiling_.tile_values(), T(step.number));
      }
    }

    // Gives the tile's packed results, which may be at `wanted`.
    const T* evaluate(const Tiling::Place& place, T* wanted) {
      const std::vector<Step>& steps = kernel_.steps_;
      for (std::size_t index = 0; index < steps.size(); ++index) {
        const Step& step = steps[index];
        const bool is_wanted = wanted != nullptr && index + 1 == steps.size() && step.function != Function::constant;
        T* buffer = is_wanted ? wanted : buffers_ + step.buffer * kBufferValues;
        values_[index] = buffer;
        if (step.loop != nullptr) {
          const auto [a, b, c] = step.operands;
          step.loop(values_[a], values_[b], values_[c], buffer, place.rows * place.columns);
        } else if (step.function == Function::input) {
          values_[index] = load(step, place, buffer);
        } else if (step.function == Function::position) {
          count(kernel_.map_.inputs.size() + step.index(), place, buffer);
        }
      }
      return values_[steps.size() - 1];
    }

   private:
    const T* load(const Step& step, const Tiling::Place& place, T* buffer) {
      const std::size_t input = step.index();
      const Tile tile = kernel_.tiling_.tile(input, place);
      const std::byte* first =
          operands_.inputs[kernel_.map_.first_input() + input] + place.offsets[input] * size_of(step.dtype);
      if (step.dtype == kOwnDtype && tile.is_packed()) return reinterpret_cast<const T*>(first);
      // What is broadcast over the tiles stays in its buffer.
      const Held now{first, buffer, tile.rows, tile.columns};
      if (std::exchange(held_[input], now) != now) step.load(first, tile, buffer);
      return buffer;
    }

    void count(std::size_t access, const Tiling::Place& place, T* buffer) const {
      vectorized([=, tile = kernel_.tiling_.tile(access, place), first = place.offsets[access]](auto) {
        for (std::int64_t row = 0; row < tile.rows; ++row) {
          const auto start = T(first + row * tile.row_stride);
          T* to = buffer + row * tile.columns;
          for (int i = 0; i < static_cast<int>(tile.columns); ++i) to[i] = start + T(i) * T(tile.column_stride);
        }
      });
    }

    using Held = std::tuple<const std::byte*, const T*, std::int64_t, std::int64_t>;

    const MapKernel& kernel_;
    const Operands& operands_;
    T* buffers_;
    std::array<Held, Map::kMostInputs> held_{};
    std::array<const T*, Map::kMostInstructions> values_;
  };

  static constexpr DType kOwnDtype = std::is_same_v<T, float> ? DType::f32 : DType::f64;

  // Leaves have buffers of their own. The others take one whose last reader has run.
  void compile(const KernelRequest& request) {
    std::vector<std::size_t> last_reader(map_.expression.size());
    for (const ops::Instruction& instruction : map_.expression) {
      Step step{instruction};
      for (int i = 0; i < 3; ++i) {
        if (i >= math::arity_of(step.function)) step.operands.at(i) = step.operands[0];
        if (i < math::arity_of(step.function)) last_reader[step.operands.at(i)] = steps_.size();
      }
      steps_.push_back(step);
    }
    std::vector<std::int64_t> spare;
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      Step& step = steps_[index];
      if (step.function == Function::input) {
        step.dtype = request.input(map_.first_input() + step.index()).dtype;
        step.load = math::with_stored_type(step.dtype, []<class Stored>(Stored) { return &load_tile<T, Stored>; });
      }
      if (math::arity_of(step.function) > 0) step.loop = loop_of<T>(step.function);
      for (const int operand : step.operands) {
        if (step.loop == nullptr || steps_[operand].loop == nullptr || last_reader[operand] != index) continue;
        spare.push_back(steps_[operand].buffer);
        last_reader[operand] = 0;
      }
      const bool reuses = step.loop != nullptr && !spare.empty();
      step.buffer = reuses ? spare.back() : buffer_count_++;
      if (reuses) spare.pop_back();
    }
  }

  [[nodiscard]] std::size_t buffer_bytes() const { return spaced_apart<T>(buffer_count_ * kBufferValues) * sizeof(T); }
  [[nodiscard]] double* totals_of(const Operands& operands, std::int64_t thread) const {
    return reinterpret_cast<double*>(operands.workspace + thread * (kTotalsBytes + buffer_bytes()));
  }
  [[nodiscard]] std::byte* address(std::byte* y, const Tiling::Place& place) const {
    return y + place.offsets[output_] * size_of(result_.dtype);
  }

  void write(Machine& machine, std::byte* y, std::int64_t index) const {
    const Tiling::Place place = tiling_.place_of(index);
    const Tile tile = tiling_.tile(output_, place);
    const bool is_direct = result_.dtype == kOwnDtype && tile.is_packed() && !accumulates_;
    T* const direct = is_direct ? reinterpret_cast<T*>(address(y, place)) : nullptr;
    const T* results = machine.evaluate(place, direct);
    if (results != direct) store_(results, address(y, place), tile, accumulates_);
  }

  // The part of the output that a task has.
  [[nodiscard]] Tile kept_tile(const Tiling::Place& place) const {
    Tile tile = tiling_.tile(output_, place);
    if (tile.row_stride == 0) tile.rows = 1;
    if (tile.column_stride == 0) tile.columns = 1;
    return tile;
  }

  void reduce(Machine& machine, const Operands& operands, std::int64_t unit, int thread) const {
    const std::int64_t task = unit / parts_per_task_;
    const std::int64_t first = task * tiling_.tiles_per_task();
    const Tile kept = kept_tile(tiling_.place_of(first));
    double* totals = totals_of(operands, thread);
    std::fill_n(totals, kept.rows * kept.columns, math::identity_of<double>(map_.combine));
    const Range tiles = share_of(tiling_.tiles_per_task(), unit % parts_per_task_, parts_per_task_);
    for (std::int64_t index = tiles.begin; index < tiles.end; ++index) {
      const Tiling::Place place = tiling_.place_of(first + index);
      fold_(machine.evaluate(place, nullptr),
            {place.rows, place.columns, kept.row_stride == 0 ? 0 : kept.columns, kept.column_stride == 0 ? 0 : 1},
            totals);
    }
    if (parts_per_task_ == 1) store_totals(totals, operands.outputs[0], task);
  }

  void store_totals(const double* totals, std::byte* y, std::int64_t task) const {
    const Tiling::Place place = tiling_.place_of(task * tiling_.tiles_per_task());
    store_totals_(totals, address(y, place), kept_tile(place), accumulates_);
  }

  Map map_;
  Tiling tiling_;
  TensorType result_;
  std::size_t output_;  // among the accesses
  bool accumulates_, reduces_, clears_;
  std::vector<Step> steps_;
  std::int64_t buffer_count_ = 0;
  std::int64_t parts_per_task_ = 1;
  void (*store_)(const T*, std::byte*, Tile, bool) = nullptr;
  void (*store_totals_)(const double*, std::byte*, Tile, bool) = nullptr;
  void (*fold_)(const T*, Tile, double*) = nullptr;
};

KernelPointer map(const Map& op, const KernelRequest& request) {
  if (op.in_doubles) return std::make_unique<MapKernel<double>>(op, request);
  return std::make_unique<MapKernel<float>>(op, request);
}

}  // namespace

void add_map_kernels(KernelTable& table) { table.add<Map>(map, map, map, map); }

}  // namespace tutti::cpu
