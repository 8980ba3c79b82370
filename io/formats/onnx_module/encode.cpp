#include <onnx/checker.h>

#include <bit>
#include <stdexcept>
#include <string_view>
#include <type_traits>

#include "io/formats/onnx/onnx_model.h"

namespace tutti {
namespace {

static_assert(std::endian::native == std::endian::little);

void set_entry(onnx::StringStringEntryProto& entry, const std::string& key, const std::string& value) {
  entry.set_key(key);
  entry.set_value(value);
}

void set_port(onnx::ValueInfoProto& info, const OnnxPort& port) {
  info.set_name(port.name);
  onnx::TypeProto::Tensor& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(port.type));
  tensor.mutable_shape()->add_dim()->set_dim_param("batch");
  for (const std::int64_t length : port.sample) tensor.mutable_shape()->add_dim()->set_dim_value(length);
}

void set_attribute(onnx::AttributeProto& attribute, const OnnxAttributes::mapped_type& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(*integer);
  } else if (const auto* number = std::get_if<float>(&value)) {
    attribute.set_type(onnx::AttributeProto::FLOAT);
    attribute.set_f(*number);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    attribute.set_type(onnx::AttributeProto::STRING);
    attribute.set_s(*text);
  } else {
    attribute.set_type(onnx::AttributeProto::INTS);
    for (const std::int64_t item : std::get<Shape>(value)) attribute.add_ints(item);
  }
}

void set_node(onnx::NodeProto& proto, const OnnxNode& node) {
  proto.set_op_type(node.op);
  proto.set_name(node.outputs.front());
  for (const std::string& input : node.inputs) proto.add_input(input);
  for (const std::string& output : node.outputs) proto.add_output(output);
  for (const auto& [name, value] : node.attributes) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    set_attribute(attribute, value);
  }
}

void move_constant(onnx::TensorProto& tensor, OnnxConstant& constant) {
  tensor.set_name(constant.name);
  for (const std::int64_t length : constant.shape) tensor.add_dims(length);
  const auto move = [&]<class T>(std::vector<T>& values) {
    tensor.set_data_type(std::is_same_v<T, float> ? onnx::TensorProto::FLOAT : onnx::TensorProto::INT64);
    tensor.mutable_raw_data()->assign(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
    values = std::vector<T>();
  };
  std::visit(move, constant.values);
}

void refer_to_data_file(onnx::TensorProto& tensor, const std::string& file, std::size_t offset) {
  set_entry(*tensor.add_external_data(), "location", file);
  set_entry(*tensor.add_external_data(), "offset", std::to_string(offset));
  set_entry(*tensor.add_external_data(), "length", std::to_string(tensor.raw_data().size()));
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  tensor.clear_raw_data();
}

std::string encode(OnnxModel& model) {
  onnx::ModelProto proto;
  proto.set_ir_version(kOnnxIrVersion);
  proto.add_opset_import()->set_version(kOnnxOpset);
  proto.set_producer_name("tutti");
  proto.set_producer_version(TUTTI_VERSION);
  for (const auto& [key, value] : model.metadata) set_entry(*proto.add_metadata_props(), key, value);
  onnx::GraphProto& graph = *proto.mutable_graph();
  graph.set_name("model");
  for (const OnnxPort& port : model.inputs) set_port(*graph.add_input(), port);
  for (const OnnxPort& port : model.outputs) set_port(*graph.add_output(), port);
  for (const OnnxNode& node : model.nodes) set_node(*graph.add_node(), node);
  for (OnnxConstant& constant : model.constants) move_constant(*graph.add_initializer(), constant);
  // While all the constants are still inside: the data file does not have its name yet.
  onnx::checker::check_model(proto);
  for (int i = 0; i < graph.initializer_size(); ++i) {
    const std::optional<std::size_t>& offset = model.constants[i].offset;
    if (offset) refer_to_data_file(*graph.mutable_initializer(i), model.data_file, *offset);
  }
  std::string bytes;
  if (!proto.SerializeToString(&bytes)) throw std::runtime_error("protobuf cannot encode the ONNX model");
  return bytes;
}

}  // namespace

extern "C" bool tutti_encode_onnx(const char* version, OnnxModel& model, std::string& bytes) {
  if (std::string_view(version) != TUTTI_VERSION) return false;
  bytes = encode(model);
  return true;
}

}  // namespace tutti
