#include "trainer/infer/onnx/file_translation.h"

#include <cstring>

#include "runtime/base/error.h"

namespace tutti {
namespace {

using Value = FileTranslation::Value;
using enum OnnxType;

std::vector<bool> needed_nodes(const io::FileGraph& graph) {
  std::vector<bool> needed(graph.nodes.size());
  for (const io::FileGraph::Named& output : graph.outputs) needed[output.node] = true;
  for (std::size_t index = needed.size(); index-- > 0;) {
    for (const std::size_t input : graph.nodes[index].inputs) needed[input] = needed[input] || needed[index];
  }
  return needed;
}

template <class Stored, class T>
std::vector<T> values_in(const std::vector<std::byte>& bytes) {
  std::vector<Stored> values(bytes.size() / sizeof(Stored));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return {values.begin(), values.end()};
}

}  // namespace

FileTranslation::FileTranslation(OnnxBuilder& onnx, const io::ModelFile& file, Sources sources)
    : onnx_(onnx), file_(file), sources_(std::move(sources)), shapes_(onnx, file.fields[0].name) {
  const std::vector<bool> needed = needed_nodes(file.predict);
  for (const io::FileNode& node : file.predict.nodes) {
    const bool is_needed = needed[values_.size()];
    values_.push_back({"", std::array{f32, i64, boolean}.at(static_cast<int>(node.kind)), numbers_of(node, "shape")});
    if (!is_needed) continue;
    Call call{node, {}, values_.back().shape, values_.back().type};
    for (const std::size_t input : node.inputs) call.in.push_back(values_[input]);
    const std::string module = node.module.empty() ? "(model)" : node.module;
    onnx.enter_layer(module);
    try {
      const Value result = translate(call);
      values_.back().name = shapes_.expand(as(result, call.type), result.shape, call.shape);
    } catch (const InputError& error) {
      reject("{}: {} in {} cannot be exported: {}", file.path, node.op, module, error.what());
    }
  }
}

std::vector<std::string> FileTranslation::outputs() {
  std::vector<std::string> names;
  for (const io::FileGraph::Named& output : file_.predict.outputs) {
    const Value& y = values_[output.node];
    names.push_back(y.shape.size() == 1 ? onnx_.reshape(as(y, f32), {-1, 1}) : as(y, f32));
  }
  return names;
}

std::string FileTranslation::as(const Value& x, OnnxType type) {
  if (x.type == type) return x.name;
  std::string& cast = casts_[{x.name, type}];
  if (cast.empty()) cast = onnx_.cast(x.name, type);
  return cast;
}

Value FileTranslation::translate(const Call& call) {
  const auto& [node, in, shape, type] = call;
  const std::string& op = node.op;
  if (op == "field") {
    const Value& field = sources_.fields.at(node.text("name"));
    return {field.shape == shape ? field.name : shapes_.reshape(field.name, shape), field.type, shape};
  }
  if (op == "state") return state(call);
  if (op == "constant") return constant(call);
  if (op == "full") {
    const io::BatchFormula value = numbers_of(node, "value")[0];
    const bool is_exact = type == i64 &&
                          value == io::BatchFormula{std::trunc(value.constant), std::trunc(value.linear)} &&
                          std::abs(value.constant) < 0x1p31;
    return is_exact ? Value{shapes_.whole(value), i64, {}} : Value{shapes_.real(value), f32, {}};
  }
  if (op == "iota") return {shapes_.iota(call.places(shape)), i64, shape};
  if (op == "view") return {shapes_.view(in[0].name, in[0].shape, call.places(shape)), in[0].type, shape};
  if (op == "overwrite") {
    const auto flat = [&](const std::string& x) { return onnx_.reshape(x, {-1}); };
    const std::string y =
        onnx_.add("ScatterElements",
                  {flat(as(in[0], type)), flat(shapes_.iota(call.places(in[1].shape))), flat(as(in[1], type))});
    return {shapes_.reshape(y, shape), type, shape};
  }
  if (op == "concat") {
    std::vector<std::string> parts(in.size());
    std::ranges::transform(in, parts.begin(), [&](const Value& part) { return as(part, call.type); });
    return {onnx_.add("Concat", parts, {{"axis", call.axis()}}), type, shape};
  }
  if (op == "pad") return pad(call);
  if (op == "detach" || op == "cast") return in[0];
  if (op == "sum" || op == "max" || op == "min") return reduce(call);
  if (op == "cumsum") {
    const OnnxType work = numeric(in[0].type);
    return {onnx_.add("CumSum", {as(in[0], work), onnx_.index(call.axis())}), work, shape};
  }
  if (op == "argsort") return {argsort(in[0], call.axis(), node.flag("descending")), i64, shape};
  if (op == "gather") return gather(call);
  if (op == "scatter") return scatter(call);
  if (op == "lookup") return {onnx_.add("Gather", {in[0].name, as(in[1], i64)}), in[0].type, shape};
  if (op == "matmul") return {onnx_.add(in.size() > 2 ? "Gemm" : "MatMul", floats(call)), f32, shape};
  if (op == "transform") return {transform(call), f32, shape};
  if (op == "convolution") return {convolution(call), f32, shape};
  if (op == "max_pool" || op == "average_pool") return {pool(call), f32, shape};
  if (op == "layer_norm" || op == "group_norm") return {norm(call), f32, shape};
  if (op == "softmax") return {softmax(as(in[0], f32), call.axis(), node.flag("safe")), f32, shape};
  if (op == "attention") return {attention(call), f32, shape};
  if (op == "recurrent") return {recurrent(call), f32, shape};
  if (op == "random") reject("ONNX cannot repeat its draws");
  const auto* const name = std::ranges::find(math::kFunctionNames, op);
  if (name == math::kFunctionNames.end()) reject("ONNX has no form of it");
  return function(static_cast<math::Function>(name - math::kFunctionNames.begin()), call);
}

Value FileTranslation::state(const Call& call) {
  const std::string& name = call.node.text("name");
  const auto [stored, is_new] = stored_.try_emplace(name, Value{"", f32, call.shape});
  if (is_new) {
    std::vector<float>& values = sources_.weights.at(name);
    const Shape shape = call.node.shape(1);
    stored->second.name = sources_.port_names.contains(name) ? onnx_.floats(shape, std::move(values))
                                                             : onnx_.weight(name, shape, std::move(values));
  }
  return stored->second;
}

Value FileTranslation::constant(const Call& call) {
  const auto bytes = file_.constant(call.node.text("name"), call.type == f32 ? DType::f32 : DType::i32);
  const Shape shape = call.node.shape(2);
  if (call.type == f32) return {onnx_.floats(shape, values_in<float, float>(*bytes)), f32, call.shape};
  return {onnx_.integers(shape, values_in<std::int32_t, std::int64_t>(*bytes)), i64, call.shape};
}

Value FileTranslation::pad(const Call& call) {
  BatchNumbers pads = numbers_of(call.node, "before");
  for (std::size_t axis = 0; axis < call.shape.size(); ++axis) {
    io::BatchFormula after = call.shape[axis];
    for (const io::BatchFormula& taken : {pads[axis], call.in[0].shape[axis]}) {
      after = {after.constant - taken.constant, after.linear - taken.linear, after.square - taken.square};
    }
    pads.push_back(after);
  }
  if (pads.empty()) return call.in[0];
  const OnnxType work = numeric(call.in[0].type);
  return {onnx_.add("Pad", {as(call.in[0], work), shapes_.list(pads)}), work, call.shape};
}

Value FileTranslation::reduce(const Call& call) {
  const Value& x = call.in[0];
  Shape axes;
  for (std::int64_t axis = 0; axis < std::ssize(call.shape); ++axis) {
    if (x.shape[axis] != call.shape[axis]) axes.push_back(axis);
  }
  if (axes.empty()) return x;
  const OnnxType work = numeric(x.type);
  if (call.node.op == "sum") return {onnx_.add("ReduceSum", {as(x, work), onnx_.list(axes)}), work, call.shape};
  return {onnx_.add(call.node.op == "max" ? "ReduceMax" : "ReduceMin", {as(x, work)}, {{"axes", axes}}), work,
          call.shape};
}

// TopK keeps equal values in their order. In doubles, there is room for NaN above a float's infinity.
std::string FileTranslation::argsort(const Value& x, std::int64_t axis, bool descending) {
  std::string keys = as(x, x.type == f32 ? f64 : i64);
  if (x.type == f32) {
    const std::string large = number(std::numeric_limits<float>::max(), f64);
    keys = onnx_.add("Where", {onnx_.add("IsNaN", {x.name}), number(kInfinity, f64),
                               onnx_.add("Min", {keys, onnx_.add("Add", {large, large})})});
  }
  return onnx_.add("TopK", {keys, shapes_.list({x.shape[axis]})}, {{"axis", axis}, {"largest", descending ? 1 : 0}}, 2);
}

Value FileTranslation::gather(const Call& call) {
  const Value& x = call.in[0];
  const Value& index = call.in[1];
  const OnnxAttributes along{{"axis", call.axis()}};
  BatchNumbers line(index.shape.size(), {1});
  line[call.axis()] = index.shape[call.axis()];
  const std::string y =
      index.shape == line
          ? onnx_.add("Gather", {x.name, onnx_.reshape(index.name, {-1})}, along)
          : onnx_.add("GatherElements", {x.name, shapes_.expand(index.name, index.shape, call.shape)}, along);
  return {y, x.type, call.shape};
}

// This opset's scatter can only add. For an extreme, the values are sorted, and only each place's best is added.
Value FileTranslation::scatter(const Call& call) {
  const BatchNumbers& shape = call.in[0].shape;
  const OnnxType work = numeric(call.in[0].type);
  const std::int64_t axis = call.axis();
  std::string values = as(call.in[0], work);
  std::string index = shapes_.expand(call.in[1].name, call.in[1].shape, shape);
  const auto add_up = [&](const std::string& terms, OnnxType type) {
    return onnx_.add("ScatterElements", {shapes_.expand(number(0, type), {}, call.shape), index, terms},
                     {{"axis", axis}, {"reduction", "add"}});
  };
  const std::string& combine = call.node.text("combine");
  if (combine == "sum") return {add_up(values, work), work, call.shape};

  const auto sort_by = [&](const Value& keys) {
    const std::string order = argsort(keys, axis, true);
    for (std::string* each : {&values, &index}) *each = onnx_.add("GatherElements", {*each, order}, {{"axis", axis}});
  };
  sort_by({combine == "max" ? values : onnx_.add("Neg", {values}), work, shape});
  sort_by({index, i64, shape});
  Shape pads(2 * shape.size());
  pads[axis] = 1;
  const std::string previous = onnx_.slice(onnx_.add("Pad", {index, onnx_.list(pads), onnx_.index(-1)}), axis, 0, -1);
  const std::string best = onnx_.add("Where", {onnx_.add("Equal", {index, previous}), number(0, work), values});
  const std::string is_hit = onnx_.cast(add_up(shapes_.expand(onnx_.scalar(1), {}, shape), f32), boolean);
  const std::int64_t lowest = call.in[0].type == boolean ? 0 : std::numeric_limits<std::int32_t>::lowest();
  const std::string none = work == f32
                               ? onnx_.scalar(combine == "max" ? -kInfinity : kInfinity)
                               : onnx_.index(combine == "max" ? lowest : std::numeric_limits<std::int32_t>::max());
  return {onnx_.add("Where", {is_hit, add_up(best, work), none}), work, call.shape};
}

}  // namespace tutti
