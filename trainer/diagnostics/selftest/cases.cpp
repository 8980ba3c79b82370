#include "trainer/diagnostics/selftest/cases.h"

#include <array>
#include <cstdlib>

#include "io/formats/hdf5/writer.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/math/random.h"

namespace tutti::selftests {
namespace {

// With batches of 8 and periods of 2, the third iteration is a period of its own on a short batch.
constexpr std::int64_t kSamples = 21;
constexpr const char* kCommon = R"(
train: {iterations: 3}
data: {batch_size: 8, prefetch: 2}
)";

struct Recipe {
  const char* name;
  const char* input;  // or without a target, all fields
  const char* target;
  const char* yaml;
  std::string_view precisions = "fp32 bf16 fp16 fp64";
};

constexpr std::string_view kWithSparseTables = "fp32 bf16 fp64";
constexpr const char* kImages = "{dataset: images, mean: [120, 128, 136], std: 70}";
constexpr const char* kTokens = "{dataset: tokens}";
constexpr const char* kVectors = "{dataset: vectors}";

constexpr std::array kRecipes{
    Recipe{"convnet", kImages, "classes", R"(
model:
  - conv2d: {channels: 8, kernel: 3, padding: 1}
  - relu
  - max_pool2d: {kernel: 3, stride: 2, padding: 1}
  - conv2d: {channels: 6, kernel: [3, 2], padding: [2, 0], dilation: [2, 1], groups: 2}
  - relu
  - flatten
  - dropout: {rate: 0.25}
  - linear: {units: 16}
  - relu
  - linear: {units: 5}
loss: {type: cross_entropy, label_smoothing: 0.1, class_weights: [1, 2, 0.5, 1, 3]}
optimizer: {type: adam, lr: 0.001, eps: 0.01, clip_norm: 0.1}
sync: {every: 2}
)"},
    Recipe{"resnet", kImages, "classes", R"(
model:
  - conv2d: {channels: 16, kernel: 3, stride: 2, padding: 1, bias: false}
  - batch_norm
  - relu
  - residual: {layers: [{conv2d: {channels: 16, kernel: 3, padding: 1, bias: false}}, batch_norm]}
  - relu
  - residual:
      layers: [{conv2d: {channels: 8, kernel: 3, stride: 2, padding: 1, groups: 8}}, silu]
      shortcut: [{conv2d: {channels: 8, kernel: 1, stride: 2}}]
  - avg_pool2d: {kernel: 2, stride: 1}
  - global_avg_pool
  - linear: {units: 5}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.02, momentum: 0.9, nesterov: true, weight_decay: 0.01, no_decay: [norms]}
sync: {average: parameters, every: 2}
)"},
    Recipe{"frozen", kImages, "classes", R"(
model:
  - conv2d: {channels: 8, kernel: 3}
  - sequential: {layers: [batch_norm, silu, {conv2d: {channels: 6, kernel: 1}}, {group_norm: {groups: 2}}]}
  - global_avg_pool
  - linear: {units: 5}
freeze: ["1"]
loss: cross_entropy
optimizer: {type: sgd, lr: 0.05}
)"},
    Recipe{"mse", kVectors, "fractions", R"(
model: [{linear: {units: 24}}, {residual: {layers: [{linear: {units: 24}}, gelu]}}, {linear: {units: 3, bias: false}}]
loss: mse
optimizer: {type: adamw, lr: 0.001, eps: 0.01, weight_decay: 0.1}
sync: {every: 2}
)"},
    Recipe{"huber", kVectors, "fractions", R"(
model: [{linear: {units: 17}}, tanh, {linear: {units: 3}}]
loss: {type: huber, delta: 0.5}
optimizer: {type: rmsprop, lr: 0.001, eps: 0.01, momentum: 0.5}
)"},
    Recipe{"mae", kVectors, "fractions", R"(
model: [{linear: {units: 17}}, sigmoid, {linear: {units: 3}}]
loss: mae
optimizer: {type: sgd, lr: 0.05}
)"},
    Recipe{"lamb", kVectors, "fractions", R"(
model: [{linear: {units: 5}}, tanh, {linear: {units: 3, bias: false}}]
loss: mse
optimizer: {type: lamb, lr: 0.01, eps: 0.01, weight_decay: 0.1, no_decay: [biases]}
ema: {decay: 0.5}
)",
           "fp32"},
    Recipe{"muon", kVectors, "fractions", R"(
model: [{linear: {units: 3}}, leaky_relu, {scale: {factor: 2}}]
loss: mse
optimizer: {type: muon, lr: 0.01, eps: 0.01, ns_steps: 2}
)",
           "fp32"},
    Recipe{"binary", kVectors, "fractions", R"(
model: [{linear: {units: 3}}]
loss: {type: binary_cross_entropy, pos_weight: 2}
optimizer: {type: rmsprop, lr: 0.001, eps: 0.01}
)"},
    Recipe{"unet", kImages, "pixels", R"(
model:
  - conv2d: {channels: 8, kernel: 2, bias: false}
  - group_norm: {groups: 2}
  - relu
  - concat:
      branches:
        - []
        - - max_pool2d: {kernel: 2}
          - conv_transpose2d: {channels: 8, kernel: 3, stride: 2, padding: 1, output_padding: 1}
        - [{avg_pool2d: {kernel: 2}}, {upsample: {scale: 2, mode: bilinear}}]
  - conv2d: {channels: 5, kernel: 1}
loss: {type: cross_entropy, ignore_class: 5}
optimizer: {type: sgd, lr: 0.02}
)"},
    Recipe{"branches",
           R"({image: {dataset: images, mean: 128, std: 70}, vector: {dataset: vectors}, pixel: {dataset: pixels},
      mask: {dataset: masks}, class: {dataset: classes}, value: {dataset: fractions}, weight: {dataset: fractions, select: "0"}})",
           nullptr, R"(
model:
  - conv2d: {channels: 6, kernel: 2, from: image, name: map}
  - conv2d: {channels: 1, kernel: 1, name: outline}
  - global_avg_pool: {from: map, name: pooled}
  - linear: {units: 6, from: vector, name: gate}
  - multiply: {from: [pooled, gate], name: both}
  - linear: {units: 5, name: logits}
  - linear: {units: 3, from: both, name: values}
losses:
  - {type: dice, output: map, target: pixel, sample_weight: weight}
  - {type: dice, output: outline, target: mask}
  - {type: cross_entropy, output: logits, target: class, sample_weight: weight, weight: 0.5}
  - {type: mse, output: values, target: value, sample_weight: value}
optimizer: {type: sgd, lr: 0.05}
)"},
    Recipe{"volume", kImages, "classes", R"(
model:
  - reshape: {shape: [1, 3, 11, 9]}
  - conv3d: {channels: 4, kernel: [2, 3, 3], padding: 1}
  - silu
  - avg_pool3d: {kernel: 2}
  - upsample: {scale: [2, 1, 1]}
  - transpose: {axes: [0, 2, 1, 3]}
  - reshape: {shape: [4, -1]}
  - conv1d: {channels: 8, kernel: 3, stride: 2, bias: false}
  - batch_norm: {sync: true}
  - avg_pool1d: {kernel: 3}
  - flatten
  - linear: {units: 5}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.02}
)"},
    Recipe{"sparse mean", kTokens, "classes", R"(
model:
  - embedding: {rows: 40, width: 8, sparse: true, padding_id: 0, mask: true}
  - mean_over_time
  - linear: {units: 5}
loss: cross_entropy
optimizer: {type: adam, lr: 0.01, eps: 0.01}
sync: {every: 2}
)",
           kWithSparseTables},
    Recipe{"gru", kTokens, "classes", R"(
model:
  - embedding: {rows: 40, width: 3, sparse: true, padding_id: 0, mask: true}
  - gru: {units: 8, bidirectional: true}
  - last_step: {bidirectional: true}
  - linear: {units: 5}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.05}
sync: {average: parameters, every: 2}
)",
           kWithSparseTables},
    Recipe{"lstm", "{dataset: images, shape: [27, 11], mean: 128, std: 70}", "classes", R"(
model: [{lstm: {units: 12}}, {lstm: {units: 5, bidirectional: true}}, mean_over_time, {linear: {units: 5}}]
loss: cross_entropy
optimizer: {type: sgd, lr: 0.05}
)"},
    Recipe{"transformer", kTokens, "next", R"(
model:
  - embedding: {rows: 12, width: 32, padding_id: 0, mask: true, init_std: 0.3}
  - position_embedding
  - residual: {layers: [layer_norm, {attention: {heads: 2, causal: true}}]}
  - residual: {layers: [{linear: {units: 32}}, {gelu: {approximate: tanh}}]}
  - linear: {units: 12, tied_to: "0"}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.05}
)"},
    Recipe{"attention", "{dataset: vectors, shape: [19, 1]}", "classes", R"(
model: [{linear: {units: 64}}, {attention: {heads: 1}}, mean_over_time, {linear: {units: 5}}]
loss: cross_entropy
optimizer: {type: sgd, lr: 0.05}
)"},
    // Attention over this many steps is cuDNN's, in 16 bits.
    Recipe{"long attention", "{dataset: series}", "classes", R"(
model:
  - linear: {units: 16}
  - residual: {layers: [{attention: {heads: 2, causal: true}}]}
  - residual: {layers: [{attention: {heads: 1}}]}
  - mean_over_time
  - linear: {units: 5}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.05}
)",
           "bf16 fp16"},
    Recipe{"long masked attention", "{dataset: text}", "classes", R"(
model:
  - embedding: {rows: 3, width: 16, padding_id: 0, mask: true}
  - residual: {layers: [{attention: {heads: 2, causal: true}}]}
  - mean_over_time
  - linear: {units: 5}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.05}
)",
           "bf16"},
};

template <class T>
void write_random(io::hdf5::Writer& writer, const std::string& name, const Shape& sample, io::Element element,
                  double low, double high) {
  const Shape shape = concatenate({kSamples}, sample);
  std::vector<T> values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = T(low + (high - low) * math::uniform(stable_hash(name), i));
  writer.begin_dataset(name, shape, element);
  writer.write({0, kSamples}, values.data());
}

void write_data(const std::string& path) {
  io::hdf5::Writer writer(path);
  write_random<std::uint8_t>(writer, "images", {3, 11, 9}, io::Element::u8, 0, 256);
  write_random<std::uint8_t>(writer, "classes", {}, io::Element::u8, 0, 5);
  write_random<std::uint8_t>(writer, "pixels", {10, 8}, io::Element::u8, 0, 6);
  write_random<std::uint8_t>(writer, "masks", {10, 8}, io::Element::u8, 0, 2);
  write_random<std::uint8_t>(writer, "tokens", {9}, io::Element::u8, 0, 12);
  write_random<std::uint8_t>(writer, "next", {9}, io::Element::u8, 0, 12);
  write_random<std::uint8_t>(writer, "text", {40}, io::Element::u8, 0, 3);
  write_random<float>(writer, "vectors", {19}, io::Element::f32, -2, 2);
  write_random<float>(writer, "series", {67, 5}, io::Element::f32, -4, 4);
  write_random<float>(writer, "fractions", {3}, io::Element::f32, 0, 1);
  writer.commit();
}

}  // namespace

Cases::Cases(const std::string& device, const std::vector<std::string>& overrides) {
  std::string folder = std::filesystem::temp_directory_path() / "tutti-selftest-XXXXXX";
  const std::string common = fmt::format("device: {}{}", device, kCommon);
  for (const std::string_view precision : {"fp32", "bf16", "fp16", "fp64"}) {
    for (const Recipe& recipe : kRecipes) {
      if (recipe.precisions.find(precision) == std::string_view::npos) continue;
      std::vector<std::string> settings{
          fmt::format("precision={}", precision),
          fmt::format("data.{}={}", recipe.target != nullptr ? "input" : "fields", recipe.input), "data.train=later"};
      if (recipe.target != nullptr) settings.push_back(fmt::format("data.target.dataset={}", recipe.target));
      settings.insert(settings.end(), overrides.begin(), overrides.end());
      cases_.push_back({recipe.name, read_run_spec(parse_yaml_value(common + recipe.yaml, "selftest"), settings)});
    }
  }
  if (mkdtemp(folder.data()) == nullptr) fail("cannot create '{}': {}. Set TMPDIR", folder, last_system_error());
  folder_ = folder;
  write_data(folder_ / "data.h5");
  for (Case& each : cases_) {
    each.spec.imitates_gpu = true;
    DataSpec& data = each.spec.data;
    data.train.entries.assign(data.fields.size(), {folder_ / "data.h5"});
    data.validation = data.train;
  }
}

Cases::~Cases() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace tutti::selftests
