#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/weights/weight_rules.h"
#include "runtime/graph/parameter_store.h"

// Values are in row-major order here, whatever the tensor's layout in memory. They pass in pieces.
namespace tutti {

struct WeightStore {
  std::function<bool(const StateTensor& piece)> wants;  // asked once for each piece, in order
  std::function<void(const StateTensor& piece, const std::vector<double>&)> store;
};

using FetchTensor = std::function<std::vector<double>(const StateTensor& piece)>;

// A captured model's own, or else a function of the seed and the tensor's name alone.
void draw_weights(const ParameterStore& state, std::uint64_t seed, const WeightStore& destination);

// Rejects a file that does not hold exactly the model's tensors.
void load_weights(const ParameterStore& state, const std::string& path, const WeightStore& destination);

// Reads the header alone, rejects what start_from_weights would find there, and says what is loaded and skipped.
std::string check_initial_weights(const ParameterStore& state, const std::string& path, const WeightRules& rules);

// Loads the file under the rules, and draws what they skip. Rejects a tensor that is left over on either side.
void start_from_weights(const ParameterStore& state, const std::string& path, const WeightRules& rules,
                        std::uint64_t seed, const WeightStore& destination);

// Fails, and writes nothing, if a value is not finite.
void save_weights(const ParameterStore& state, const std::string& path, const FetchTensor& fetch);

}  // namespace tutti
