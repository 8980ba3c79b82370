#include "trainer/model/weights.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/weights/safetensors.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/math/random.h"

namespace tutti {
namespace {

bool all_finite(const std::vector<double>& values, DType dtype) {
  const double largest = with_float_type(dtype, []<class T>(T) -> double { return std::numeric_limits<T>::max(); });
  return std::ranges::all_of(values, [=](double value) { return std::abs(value) <= largest; });
}

std::string first_few(std::vector<std::string> names) {
  constexpr std::size_t kShown = 6;
  if (names.size() <= kShown) return join(names);
  const std::size_t more = names.size() - kShown;
  names.resize(kShown);
  return fmt::format("{} and {} more", join(names), more);
}

void check_match(const ModelState& state, const io::SafetensorsReader& file, const std::string& path) {
  std::vector<std::string> missing;
  std::vector<std::string> misshapen;
  std::vector<std::string> extra;
  for (const StateTensor& tensor : state.tensors()) {
    const auto entry = file.entries().find(tensor.name);
    if (entry == file.entries().end()) {
      missing.push_back(tensor.name);
    } else if (entry->second.shape != tensor.type.shape) {
      misshapen.push_back(fmt::format("{} as {} where the model has {}", tensor.name, to_string(entry->second.shape),
                                      to_string(tensor.type.shape)));
    }
  }
  for (const auto& [name, entry] : file.entries()) {
    if (!state.contains(name) && !name.ends_with(".num_batches_tracked")) extra.push_back(name);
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

void draw_weights(const ModelState& state, std::uint64_t seed, const StoreTensor& store) {
  for (const StateTensor& tensor : state.tensors()) {
    const std::uint64_t key = math::stream_key(seed, math::Stream::weights, stable_hash(tensor.name));
    std::vector<double> values(static_cast<std::size_t>(tensor.type.count()));
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = tensor.initial.centre + tensor.initial.radius * (2 * math::uniform(key, i) - 1);
    }
    store(tensor, values);
  }
}

void load_weights(const ModelState& state, const std::string& path, const StoreTensor& store) {
  io::SafetensorsReader file(path);
  check_match(state, file, path);
  for (const StateTensor& tensor : state.tensors()) {
    const std::vector<double> values = file.read(tensor.name);
    if (!all_finite(values, tensor.type.dtype)) {
      reject("'{}': tensor '{}' holds NaN or infinity; start from other weights", path, tensor.name);
    }
    store(tensor, values);
  }
}

void save_weights(const ModelState& state, const std::string& path, const FetchTensor& fetch) {
  std::vector<io::NamedShape> shapes;
  for (const StateTensor& tensor : state.tensors()) shapes.push_back({tensor.name, tensor.type.shape});
  io::write_safetensors(path, shapes, state.tensors().front().type.dtype, [&](std::size_t index) {
    const StateTensor& tensor = state.tensors()[index];
    std::vector<double> values = fetch(tensor);
    if (!all_finite(values, tensor.type.dtype)) {
      fail("training diverged: after the last iteration, '{}' holds NaN or infinity. Lower optimizer.lr", tensor.name);
    }
    return values;
  });
}

}  // namespace tutti
