#pragma once

#include "io/formats/onnx/builder.h"
#include "io/weights/model_file.h"

namespace tutti::io {

inline bool operator==(const BatchFormula& a, const BatchFormula& b) {
  return a.constant == b.constant && a.linear == b.linear && a.square == b.square && a.power == b.power;
}

}  // namespace tutti::io

namespace tutti {

// Whole numbers that may depend on the batch size.
using BatchNumbers = std::vector<io::BatchFormula>;

BatchNumbers with_batch(const Shape& sample);
BatchNumbers numbers_of(const io::FileNode& node, std::string_view key);

// A model file's `strides` and `offset`, for each index of a shape.
struct BatchPlaces {
  BatchNumbers shape, strides;
  io::BatchFormula offset;
};

// Adds the ONNX nodes that depend on the batch size, which is known only when the model runs.
class BatchShapes {
 public:
  // The first axis of `input` is the batch.
  BatchShapes(OnnxBuilder& onnx, std::string input) : onnx_(onnx), input_(std::move(input)) {}

  std::string list(const BatchNumbers& numbers);
  std::string whole(const io::BatchFormula& number);
  std::string real(const io::BatchFormula& number);

  // One length may be -1.
  std::string reshape(const std::string& x, BatchNumbers shape);
  std::string expand(const std::string& x, const BatchNumbers& from, const BatchNumbers& to);
  std::string iota(const BatchPlaces& places);
  std::string view(std::string x, const BatchNumbers& from, const BatchPlaces& places);

 private:
  const std::string& batch();

  OnnxBuilder& onnx_;
  std::string input_, batch_;
  std::map<Shape, std::string> lists_;  // by their coefficients
};

}  // namespace tutti
