#include "trainer/model/weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "io/weights/safetensors.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/math/random.h"
#include "trainer/model/pieces.h"

namespace tutti {
namespace {

bool all_finite(const std::vector<double>& values, DType dtype) {
  const double largest = with_float_type(dtype, []<class T>(T) -> double { return std::numeric_limits<T>::max(); });
  return std::ranges::all_of(values, [=](double value) { return std::abs(value) <= largest; });
}

template <class Body>
void for_each_piece(const ModelState& state, Body body) {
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

// Its own name and its aliases, as far as the file has them.
std::vector<std::string> names_in(const io::SafetensorsReader& file, const ModelState& state, const std::string& name) {
  std::vector<std::string> names{name};
  for (const auto& [alias, original] : state.aliases()) {
    if (original == name) names.push_back(alias);
  }
  std::erase_if(names, [&](const std::string& each) { return !file.entries().contains(each); });
  return names;
}

void check_match(const ModelState& state, const io::SafetensorsReader& file, const std::string& path) {
  std::vector<std::string> missing;
  std::vector<std::string> misshapen;
  std::vector<std::string> extra;
  for (const StateTensor& tensor : state.tensors()) {
    const std::vector<std::string> names = names_in(file, state, tensor.name);
    if (names.empty()) missing.push_back(tensor.name);
    for (const std::string& name : names) {
      const Shape& shape = file.entries().at(name).shape;
      if (shape == tensor.type.shape) continue;
      misshapen.push_back(
          fmt::format("{} as {} where the model has {}", name, to_string(shape), to_string(tensor.type.shape)));
    }
  }
  for (const auto& [name, entry] : file.entries()) {
    const bool known = state.contains(name) || state.aliases().contains(name);
    if (!known && !name.ends_with(".num_batches_tracked")) extra.push_back(name);
  }
  std::vector<std::string> faults;
  if (!missing.empty()) faults.push_back("it lacks " + first_few(missing));
  if (!misshapen.empty()) faults.push_back("it has " + first_few(misshapen));
  if (!extra.empty()) faults.push_back("the model has no place for " + first_few(extra));
  if (faults.empty()) return;
  reject(
      "the weights file '{}' does not match the model: {}. tutti summary lists the layers, and a layer's 'name' "
      "option renames its tensors",
      path, join(faults, "; "));
}

}  // namespace

void draw_weights(const ModelState& state, std::uint64_t seed, const WeightStore& destination) {
  for_each_piece(state, [&](const Piece& piece) {
    if (destination.wants(piece)) destination.store(piece, draw_piece(piece, seed));
  });
}

void load_weights(const ModelState& state, const std::string& path, const WeightStore& destination) {
  io::SafetensorsReader file(path);
  check_match(state, file, path);
  for_each_piece(state, [&](const Piece& piece) {
    if (!destination.wants(piece)) return;
    const std::vector<std::string> names = names_in(file, state, piece.name);
    const std::vector<double> values = file.read(names[0], piece.values());
    if (!all_finite(values, piece.type.dtype)) {
      reject("'{}': tensor '{}' holds NaN or infinity; start from other weights", path, names[0]);
    }
    for (std::size_t i = 1; i < names.size(); ++i) {
      if (file.read(names[i], piece.values()) == values) continue;
      reject("'{}': tensors '{}' and '{}' differ, but the model ties them; remove 'tied_to'", path, names[0], names[i]);
    }
    destination.store(piece, values);
  });
}

void save_weights(const ModelState& state, const std::string& path, const FetchTensor& fetch) {
  std::vector<io::NamedShape> shapes;
  for (const StateTensor& tensor : state.tensors()) shapes.push_back({tensor.name, tensor.type.shape});
  io::write_safetensors(path, shapes, state.tensors().front().type.dtype, [&](const io::AppendValues& append) {
    for_each_piece(state, [&](const Piece& piece) {
      const std::vector<double> values = fetch(piece);
      if (!all_finite(values, piece.type.dtype)) {
        fail("training diverged: after the last iteration, '{}' holds NaN or infinity. Lower optimizer.lr", piece.name);
      }
      append(values);
    });
  });
}

}  // namespace tutti
