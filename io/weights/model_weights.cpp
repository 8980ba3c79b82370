#include "io/weights/model_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "io/weights/safetensors.h"
#include "io/weights/weight_match.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/graph/pieces.h"
#include "runtime/math/random.h"

namespace tutti {
namespace {

bool all_finite(const std::vector<double>& values, DType dtype) {
  const double largest = with_float_type(dtype, []<class T>(T) -> double { return std::numeric_limits<T>::max(); });
  return std::ranges::all_of(values, [=](double value) { return std::abs(value) <= largest; });
}

template <class Body>
void for_each_piece(const ParameterStore& state, Body body) {
  for (const StateTensor& tensor : state.tensors()) for_each_piece(tensor, body);
}

// Two independent values, by Marsaglia's polar method.
std::array<double, 2> normal_pair(std::uint64_t key) {
  for (std::uint64_t attempt = 0;; ++attempt) {
    const std::uint64_t bits = math::random64(key, attempt);
    const double x = (static_cast<std::int32_t>(bits) + 0.5) * 0x1p-31;
    const double y = (static_cast<std::int32_t>(bits >> 32U) + 0.5) * 0x1p-31;
    if (const double square = x * x + y * y; square < 1) {
      const double stretch = std::sqrt(-2 * std::log(square) / square);
      return {x * stretch, y * stretch};
    }
  }
}

std::vector<double> draw_piece(const Piece& piece, std::uint64_t seed) {
  const Range range = piece.values();
  const std::uint64_t key = math::stream_key(seed, math::Stream::weights, stable_hash(piece.name));
  const Initial& initial = piece.initial;
  const std::int64_t row_length = range.size() / piece.type.shape[0];
  const Range zeros{initial.zero_row * row_length, (initial.zero_row + 1) * row_length};
  std::vector<double> values(range.size());
  std::array<double, 2> normal{};
  for (std::int64_t i = range.begin; i < range.end; ++i) {
    if (initial.deviation != 0 && (i % 2 == 0 || i == range.begin)) normal = normal_pair(math::random64(~key, i / 2));
    if (i >= zeros.begin && i < zeros.end) continue;
    values[i - range.begin] =
        initial.centre + initial.radius * (2 * math::uniform(key, i) - 1) + initial.deviation * normal[i % 2];
  }
  return values;
}

// What a tensor starts from: a captured model's own values, or else random ones.
class InitialValues {
 public:
  InitialValues(const ParameterStore& state, std::uint64_t seed) : path_(state.model_file), seed_(seed) {}

  std::vector<double> of(const Piece& piece) {
    if (path_.empty()) return draw_piece(piece, seed_);
    if (!file_) file_.emplace(path_, "model file");
    std::vector<double> values = file_->read(piece.name, piece.values());
    if (!piece.role.is_statistic && !all_finite(values, piece.type.dtype)) {
      reject("'{}': tensor '{}' holds NaN or infinity; capture the model with other weights", path_, piece.name);
    }
    return values;
  }

 private:
  std::string path_;
  std::uint64_t seed_;
  std::optional<io::SafetensorsReader> file_;
};

// A captured model's buffer may be a mask of infinities, or a running maximum that starts at one.
bool must_be_finite(const StateTensor& tensor, const ParameterStore& state) {
  return state.model_file.empty() || !tensor.role.is_statistic;
}

constexpr std::string_view kFineTuningAdvice =
    "Pair the tensors up with init.rename and init.transpose, or name them in init.skip, as for a new last layer.";

// Reads pieces of a file's tensors. A transposed one is held whole while its pieces are taken.
class PieceReader {
 public:
  explicit PieceReader(io::SafetensorsReader& file) : file_(file) {}

  std::vector<double> read(const WeightMatch::Source& source, Range values) {
    if (source.axes.empty()) return file_.read(source.name, values);
    if (held_name_ != source.name) held_ = file_.read(held_name_ = source.name);
    const Shape& stored = file_.entries().at(source.name).shape;
    Shape strides;
    for (const std::int64_t axis : source.axes) strides.push_back(element_count(axes_from(stored, axis + 1)));
    std::vector<double> piece(values.size());
    for (std::int64_t i = values.begin; i < values.end; ++i) {
      std::int64_t at = 0;
      for (std::int64_t axis = std::ssize(strides) - 1, rest = i; axis >= 0; --axis) {
        const std::int64_t length = stored[source.axes[axis]];
        at += rest % length * strides[axis];
        rest /= length;
      }
      piece[i - values.begin] = held_[at];
    }
    return piece;
  }

 private:
  io::SafetensorsReader& file_;
  std::string held_name_;
  std::vector<double> held_;
};

void load(const ParameterStore& state, const std::string& path, const WeightRules& rules, std::uint64_t seed,
          std::string_view advice, const WeightStore& destination) {
  io::SafetensorsReader file(path);
  const WeightMatch match(state, file, rules);
  match.require_whole(path, advice);
  PieceReader reader(file);
  InitialValues initial(state, seed);
  for_each_piece(state, [&](const Piece& piece) {
    if (!destination.wants(piece)) return;
    if (!match.sources.contains(piece.name)) return destination.store(piece, initial.of(piece));
    const std::vector<WeightMatch::Source>& sources = match.sources.at(piece.name);
    const std::vector<double> values = reader.read(sources[0], piece.values());
    if (must_be_finite(piece, state) && !all_finite(values, piece.type.dtype)) {
      reject("'{}': tensor '{}' holds NaN or infinity; use other weights", path, sources[0].name);
    }
    for (std::size_t i = 1; i < sources.size(); ++i) {
      if (reader.read(sources[i], piece.values()) == values) continue;
      reject("'{}': tensors '{}' and '{}' differ, but the model ties them; remove 'tied_to'", path, sources[0].name,
             sources[i].name);
    }
    destination.store(piece, values);
  });
}

}  // namespace

void draw_weights(const ParameterStore& state, std::uint64_t seed, const WeightStore& destination) {
  InitialValues initial(state, seed);
  for_each_piece(state, [&](const Piece& piece) {
    if (destination.wants(piece)) destination.store(piece, initial.of(piece));
  });
}

void load_weights(const ParameterStore& state, const std::string& path, const WeightStore& destination) {
  load(state, path, {}, 0, "Is it from another run?", destination);
}

std::string check_initial_weights(const ParameterStore& state, const std::string& path, const WeightRules& rules) {
  const WeightMatch match(state, io::SafetensorsReader(path), rules);
  match.require_whole(path, kFineTuningAdvice);
  return match.describe(path);
}

void start_from_weights(const ParameterStore& state, const std::string& path, const WeightRules& rules,
                        std::uint64_t seed, const WeightStore& destination) {
  load(state, path, rules, seed, kFineTuningAdvice, destination);
}

void save_weights(const ParameterStore& state, const std::string& path, const FetchTensor& fetch) {
  std::vector<const StateTensor*> tensors;
  std::vector<io::SavedShape> shapes;
  for (const StateTensor& tensor : state.tensors()) {
    if (tensor.saved.is_left_out) continue;
    const char* floats = tensor.type.dtype == DType::f64 ? "F64" : "F32";
    for (const std::string& name : state.model_file.empty() ? std::vector{tensor.name} : names_of(tensor, state)) {
      tensors.push_back(&tensor);
      shapes.push_back({name, tensor.saved.is_scalar ? Shape{} : tensor.type.shape,
                        tensor.saved.dtype.empty() ? floats : tensor.saved.dtype});
    }
  }
  io::write_safetensors(path, shapes, [&](const io::AppendValues& append) {
    for (const StateTensor* tensor : tensors) {
      for_each_piece(*tensor, [&](const Piece& piece) {
        const std::vector<double> values = fetch(piece);
        if (must_be_finite(piece, state) && !all_finite(values, piece.type.dtype)) {
          fail("training diverged: after the last iteration, '{}' holds NaN or infinity. Lower optimizer.lr",
               piece.name);
        }
        append(values);
      });
    }
  });
}

}  // namespace tutti
