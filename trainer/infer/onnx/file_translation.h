#pragma once

#include <limits>
#include <set>

#include "runtime/math/functions.h"
#include "trainer/infer/onnx/batch_shapes.h"

namespace tutti {

// A model file's `predict` graph in ONNX, for any batch size. Floats become f32, and ints i64. It trusts the graph to
// fit together, so a Model must have been built from it.
class FileTranslation {
 public:
  struct Value {
    std::string name;
    OnnxType type = OnnxType::f32;
    BatchNumbers shape;
  };

  struct Sources {
    std::map<std::string, std::vector<float>> weights;  // row-major
    std::map<std::string, Value> fields{};              // NOLINT(readability-redundant-member-init): may be left out
    std::set<std::string> port_names{};  // NOLINT(readability-redundant-member-init): no weight takes one
  };

  // Rejects, by its name and its module, an op that ONNX cannot express.
  FileTranslation(OnnxBuilder& onnx, const io::ModelFile& file, Sources sources);

  // As floats, with at least two axes.
  std::vector<std::string> outputs();

 private:
  // What an op's method works from. It may give another type than the node's.
  struct Call {
    const io::FileNode& node;
    std::vector<Value> in;
    BatchNumbers shape;
    OnnxType type;

    [[nodiscard]] std::int64_t axis() const { return node.integer("axis", 0); }
    [[nodiscard]] BatchPlaces places(const BatchNumbers& over) const {
      return {over, numbers_of(node, "strides"), numbers_of(node, "offset")[0]};
    }
  };

  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  Value translate(const Call& call);
  std::string as(const Value& x, OnnxType type);
  // ONNX Runtime does no arithmetic on booleans.
  static OnnxType numeric(OnnxType type) { return type == OnnxType::boolean ? OnnxType::i64 : type; }
  std::string number(double value, OnnxType type) { return as({onnx_.scalar(value), OnnxType::f32, {}}, type); }

  Value state(const Call& call);
  Value constant(const Call& call);
  Value pad(const Call& call);
  Value reduce(const Call& call);
  Value gather(const Call& call);
  Value scatter(const Call& call);
  std::string argsort(const Value& x, std::int64_t axis, bool descending);

  // In file_functions.cpp.
  Value function(math::Function function, const Call& call);
  std::string compose(math::Function function, const std::vector<std::string>& in);

  // In file_layers.cpp. These take and give floats.
  std::vector<std::string> floats(const Call& call);
  std::string transform(const Call& call);
  std::string convolution(const Call& call);
  std::string pool(const Call& call);
  std::string norm(const Call& call);
  std::string softmax(const std::string& x, std::int64_t axis, bool is_safe);
  std::string attention(const Call& call);
  std::string recurrent(const Call& call);

  OnnxBuilder& onnx_;
  const io::ModelFile& file_;
  Sources sources_;
  BatchShapes shapes_;
  std::vector<Value> values_;  // by node
  std::map<std::string, Value> stored_;
  std::map<std::pair<std::string, OnnxType>, std::string> casts_;
};

}  // namespace tutti
