// The functions of a model file, which work on each value alone.

#include <algorithm>
#include <numbers>
#include <span>

#include "runtime/base/error.h"
#include "trainer/infer/onnx/file_translation.h"

namespace tutti {
namespace {

using math::Function;

struct PlainOp {
  const char* name;
  bool takes_integers = false;  // and gives what real numbers would
  bool takes_doubles = false;   // in ONNX Runtime
};

const PlainOp* plain_op(Function function) {
  using enum Function;
  // clang-format off
  static const std::map<Function, PlainOp> ops{
    {negate, {"Neg", true, true}}, {abs, {"Abs", true, true}}, {sign, {"Sign", true, true}},
    {floor, {"Floor"}}, {ceil, {"Ceil"}}, {round, {"Round"}}, {sqrt, {"Sqrt", false, true}}, {exp, {"Exp"}}, {log, {"Log"}},
    {sin, {"Sin"}}, {cos, {"Cos"}}, {tan, {"Tan"}}, {asin, {"Asin"}}, {acos, {"Acos"}}, {atan, {"Atan"}},
    {sinh, {"Sinh"}}, {cosh, {"Cosh"}}, {asinh, {"Asinh"}}, {acosh, {"Acosh"}}, {atanh, {"Atanh"}}, {erf, {"Erf"}},
    {add, {"Add", true, true}}, {subtract, {"Sub", true, true}}, {multiply, {"Mul", true, true}},
    {divide, {"Div", false, true}}, {pow, {"Pow", false, true}}, {fmod, {"Mod", true, true}},
    {maximum, {"Max", true, true}}, {minimum, {"Min", true, true}}, {equal, {"Equal", true, true}},
    {less, {"Less", true, true}}, {less_equal, {"LessOrEqual", true, true}}, {where, {"Where", true, true}}};
  // clang-format on
  const auto found = ops.find(function);
  return found == ops.end() ? nullptr : &found->second;
}

BatchNumbers broadcast_shape(const std::vector<FileTranslation::Value>& values) {
  BatchNumbers shape;
  for (const FileTranslation::Value& x : values) {
    if (x.shape.size() > shape.size()) shape.insert(shape.begin(), x.shape.size() - shape.size(), {1});
    for (std::size_t axis = shape.size() - x.shape.size(); const io::BatchFormula& length : x.shape) {
      if (length != io::BatchFormula{1}) shape[axis] = length;
      ++axis;
    }
  }
  return shape;
}

}  // namespace

FileTranslation::Value FileTranslation::function(Function function, const Call& call) {
  const std::span operands = std::span(call.in).subspan(function == Function::where ? 1 : 0);
  const auto has = [&](OnnxType type) { return std::ranges::count(operands, type, &Value::type) > 0; };
  if (function >= Function::floor && function <= Function::trunc && !has(OnnxType::f32)) return call.in[0];

  // A float holds whole numbers only up to 2^24.
  const PlainOp* const op = plain_op(function);
  OnnxType work = OnnxType::f32;
  if (op != nullptr && op->takes_doubles && has(OnnxType::i64) && call.type != OnnxType::f32) work = OnnxType::f64;
  if (op != nullptr && op->takes_integers && !has(OnnxType::f32)) work = OnnxType::i64;

  std::vector<std::string> in;
  if (function == Function::where) in.push_back(as(call.in[0], OnnxType::boolean));
  for (const Value& x : operands) in.push_back(as(x, work));
  const OnnxAttributes attributes = function == Function::fmod ? OnnxAttributes{{"fmod", 1}} : OnnxAttributes{};
  const bool is_truth = function >= Function::equal && function <= Function::less_equal;
  return {op != nullptr ? onnx_.add(op->name, in, attributes) : compose(function, in),
          is_truth ? OnnxType::boolean : work, broadcast_shape(call.in)};
}

std::string FileTranslation::compose(Function function, const std::vector<std::string>& in) {
  const std::string& x = in[0];
  const auto op = [&](const char* name, const auto&... operands) { return onnx_.add(name, {operands...}); };
  const auto value = [&](double number) { return onnx_.scalar(number); };
  using Activation = math::ActivationKind;
  switch (function) {
    case Function::relu:
      return onnx_.activation(Activation::relu, x);
    case Function::gelu:
      return onnx_.activation(Activation::gelu, x);
    case Function::tanh_gelu:
      return onnx_.activation(Activation::tanh_gelu, x);
    case Function::silu:
      return onnx_.activation(Activation::silu, x);
    case Function::tanh:
      return onnx_.activation(Activation::tanh, x);
    case Function::sigmoid:
      return onnx_.activation(Activation::sigmoid, x);
    case Function::trunc:
      return op("Where", op("Less", x, value(0)), op("Ceil", x), op("Floor", x));
    case Function::erfc:
      return op("Sub", value(1), op("Erf", x));
    case Function::expm1:  // this and the next keep their digits near zero
      return op("Mul", op("Tanh", op("Mul", x, value(0.5))), op("Add", op("Exp", x), value(1)));
    case Function::log1p:
      return op("Where", op("Less", op("Abs", x), value(0.5)),
                op("Mul", op("Atanh", op("Div", x, op("Add", x, value(2)))), value(2)),
                op("Log", op("Add", x, value(1))));
    case Function::atan2: {
      const auto has_minus = [&](const std::string& a) {
        return op("Less", op("Add", a, op("Reciprocal", a)), value(0));
      };
      const std::string slope = op("Where", op("Equal", x, value(0)), x, op("Div", x, op("Abs", in[1])));
      const std::string angle = op("Atan", slope);
      const std::string half_turn = op("Where", has_minus(x), value(-std::numbers::pi), value(std::numbers::pi));
      return op("Where", has_minus(in[1]), op("Sub", half_turn, angle), angle);
    }
    default:
      reject("ONNX has no form of it");
  }
}

}  // namespace tutti
