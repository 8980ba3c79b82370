#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/base/shape.h"

// An ONNX model in plain types. Only the module that encodes it needs the ONNX library and protobuf.
namespace tutti {

inline constexpr std::int64_t kOnnxOpset = 17;
inline constexpr std::int64_t kOnnxIrVersion = 8;

// With ONNX's own numbers.
enum class OnnxType : std::uint8_t { f32 = 1, i32 = 6, i64 = 7, boolean = 9, f64 = 11 };

// A graph's input or output, which has a free batch axis before `sample`.
struct OnnxPort {
  std::string name;
  OnnxType type = OnnxType::f32;
  Shape sample;
};

struct OnnxConstant {
  std::string name;
  Shape shape;
  std::variant<std::vector<float>, std::vector<std::int64_t>> values;
  std::optional<std::size_t> offset;  // if it lies in the data file
};

using OnnxAttributes = std::map<std::string, std::variant<std::int64_t, float, std::string, Shape>>;

struct OnnxNode {
  std::string op;
  std::vector<std::string> inputs, outputs;  // an absent input has no name
  OnnxAttributes attributes;
};

struct OnnxModel {
  std::vector<OnnxPort> inputs, outputs;
  std::vector<OnnxNode> nodes;
  std::vector<OnnxConstant> constants;
  std::map<std::string, std::string> metadata;
  std::string data_file;  // beside the model's own
};

// What the module exports. It runs ONNX's checker, empties the constants and puts the model's file into `bytes`.
// It gives false, and does nothing, if it is not of this version of Tutti.
using EncodeOnnx = bool (*)(const char* version, OnnxModel& model, std::string& bytes);
inline constexpr const char* kEncodeOnnx = "tutti_encode_onnx";

}  // namespace tutti
