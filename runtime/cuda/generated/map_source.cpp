#include "runtime/cuda/generated/map_source.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace tutti::cuda {
namespace {

using math::Function;
using ops::Access;

const char* type_name(DType dtype) {
  constexpr std::array kNames{"float", "double", "BFloat16", "Float16", "std::int32_t", "std::uint8_t"};
  return kNames.at(static_cast<std::size_t>(dtype));
}

class Writer {
 public:
  Writer(const MapProblem& problem, const MapPlan& plan) : problem_(problem), map_(problem.map), plan_(plan) {}

  [[nodiscard]] std::string source() const {
    return fmt::format(R"(using namespace tutti::cuda;
struct Problem {{
  using T = {};
  using Index = {};
  static constexpr Index kOutputs = {}, kTerms = {}, kParts = {};
  static constexpr int kWide = {}, kKept = {}, kBatch = {}, kLanes = {};
  static constexpr bool kLanesAdjoin = {};
  static constexpr Combine kCombine = Combine::{};
{}{}}};
extern "C" __global__ void __launch_bounds__(kThreads) run(MapOperands operands) {{ {}<Problem>(operands); }}
)",
                       map_.in_doubles ? "double" : "float", fits_32_bits() ? "std::uint32_t" : "std::uint64_t",
                       plan_.outputs, plan_.terms, plan_.parts, plan_.wide, kept(), plan_.batch, plan_.lanes,
                       plan_.lanes_adjoin, math::kCombineNames.at(static_cast<std::size_t>(map_.combine)), values(),
                       write(), plan_.reduces ? "reduce_values" : "map_values");
  }

 private:
  // The values in a row of the output's tile.
  [[nodiscard]] std::int64_t kept() const { return plan_.lanes_adjoin ? 1 : plan_.wide; }
  [[nodiscard]] std::int64_t part_stride() const { return plan_.parts > 1 ? plan_.outputs * kept() : 0; }
  [[nodiscard]] std::int64_t across(const Access& a) const { return plan_.wide > 1 ? a.strides[plan_.wide_axis] : 0; }
  [[nodiscard]] std::int64_t down(const Access& a) const { return plan_.tall > 1 ? a.strides[plan_.tall_axis] : 0; }

  [[nodiscard]] bool fits_32_bits() const {
    constexpr std::int64_t kLimit = std::int64_t{1} << 31;  // leaves room to count past the end
    const auto fits = [&](const Access& access) { return ops::lies_within(map_.shape, access, kLimit); };
    return element_count(map_.shape) < kLimit && fits(map_.output) && std::ranges::all_of(map_.inputs, fits);
  }

  // Declares the digits of `number`, as in output0.
  static std::string digits_of(const char* number, const std::vector<MapPlan::Digit>& digits) {
    std::string text;
    std::int64_t unit = 1;
    for (std::size_t i = 0; i < digits.size(); unit *= digits[i++].length) {
      const std::string wrap = i + 1 < digits.size() ? fmt::format(" % Index({})", digits[i].length) : "";
      text += fmt::format("    const Index {0}{1} = {0} / Index({2}){3};\n", number, i, unit, wrap);
    }
    return text;
  }

  // Of a tile's first value. In an unsigned type, a negative stride wraps around to the right place.
  [[nodiscard]] std::string place(const Access& access, const char* type) const {
    std::string text = fmt::format("{}({})", type, access.offset);
    const auto add = [&](const char* number, const std::vector<MapPlan::Digit>& digits) {
      for (std::size_t i = 0; i < digits.size(); ++i) {
        const std::int64_t stride = digits[i].step * access.strides[digits[i].axis];
        if (stride != 0) text += fmt::format(" + {0}({1}{2}) * {0}({3})", type, number, i, stride);
      }
    };
    add("output", plan_.output_digits);
    add("term", plan_.term_digits);
    return text;
  }

  // The longest pack along this axis that is aligned in every tile.
  [[nodiscard]] std::int64_t pack_along(std::size_t axis, std::int64_t length, const Access& access) const {
    if (length == 1 || access.strides[axis] != 1) return 1;
    std::int64_t pack = std::gcd(length, access.offset);
    for (std::size_t other = 0; other < access.strides.size(); ++other) {
      if (other != axis && map_.shape[other] > 1) pack = std::gcd(pack, access.strides[other]);
    }
    return pack;
  }

  [[nodiscard]] std::string tile(const Access& access, DType dtype, std::int64_t wide) const {
    const std::int64_t pack_width = pack_along(plan_.wide_axis, wide, access);
    return fmt::format("Tile<{}, {}, {}, {}, {}, {}, {}>", type_name(dtype), wide, plan_.tall, across(access),
                       down(access), pack_width, pack_width > 1 ? 1 : pack_along(plan_.tall_axis, plan_.tall, access));
  }

  // For the tile's value `i`.
  [[nodiscard]] std::string formula(const ops::Instruction& instruction) const {
    const Function function = instruction.function;
    if (function == Function::input) return fmt::format("T(x{}[i])", instruction.index());
    if (function == Function::constant) {
      return fmt::format("T(same_bits<double>({:#x}ULL))", std::bit_cast<std::uint64_t>(instruction.number));
    }
    if (function == Function::position) {
      const Access& access = map_.positions[instruction.index()];
      return fmt::format("T({} + i % kWide * {}LL + i / kWide * {}LL)", place(access, "std::int64_t"), across(access),
                         down(access));
    }
    const auto operand = [&](int i) { return instruction.operands.at(i < math::arity_of(function) ? i : 0); };
    if (function == Function::multiply) return fmt::format("product(v{}, v{})", operand(0), operand(1));
    return fmt::format("evaluate(Function::{}, v{}, v{}, v{})",
                       math::kFunctionNames.at(static_cast<std::size_t>(function)), operand(0), operand(1), operand(2));
  }

  [[nodiscard]] std::string values() const {
    std::string text =
        "  __device__ __forceinline__ static auto values(const MapOperands& operands, Index output, Index term) {\n" +
        digits_of("output", plan_.output_digits) + digits_of("term", plan_.term_digits);
    for (std::size_t i = 0; i < map_.inputs.size(); ++i) {
      text += fmt::format("    const auto x{0} = {1}::read(operands.x[{0}], {2});\n", i,
                          tile(map_.inputs[i], problem_.inputs[i], plan_.wide), place(map_.inputs[i], "Index"));
    }
    text += fmt::format("    Pack<T, {0}> y;\n    unrolled<{0}>([&](int i) {{\n", plan_.wide * plan_.tall);
    for (std::size_t i = 0; i < map_.expression.size(); ++i) {
      text += fmt::format("      const T v{} = {};\n", i, formula(map_.expression[i]));
    }
    return text + fmt::format("      y[i] = v{};\n    }});\n    return y;\n  }}\n", map_.expression.size() - 1);
  }

  [[nodiscard]] std::string write() const {
    return fmt::format(R"(  template <class Values>
  __device__ __forceinline__ static void write(const MapOperands& operands, Index output, Index part, Values y) {{
{}    {}::write<{}>(operands.y, {} + part * Index({}), y);
  }}
)",
                       digits_of("output", plan_.output_digits), tile(map_.output, problem_.output, kept()),
                       problem_.accumulates, place(map_.output, "Index"), part_stride());
  }

  const MapProblem& problem_;
  const ops::Map& map_;
  const MapPlan& plan_;
};

}  // namespace

std::string map_source(const MapProblem& problem, const MapPlan& plan) { return Writer(problem, plan).source(); }

}  // namespace tutti::cuda
