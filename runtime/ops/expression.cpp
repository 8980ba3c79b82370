#include "runtime/ops/expression.h"

#include <algorithm>
#include <bit>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::ops {

using math::Function;

std::string formula_of(const Expression& expression) {
  constexpr std::size_t kLongest = 120;
  std::vector<std::string> texts;
  for (const auto& [function, operands, number] : expression) {
    std::vector<std::string_view> parts(math::arity_of(function));
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = texts[operands.at(i)];
    const char* prefix = function == Function::input ? "x" : (function == Function::position ? "i" : "");
    std::string text = parts.empty()
                           ? fmt::format("{}{:g}", prefix, number)
                           : fmt::format("{}({})", math::kFunctionNames.at(static_cast<int>(function)), join(parts));
    if (text.size() > kLongest) text = text.substr(0, kLongest) + "...";
    texts.push_back(text);
  }
  return texts.back();
}

Term ExpressionBuilder::add(const Instruction& instruction) {
  const auto is_same = [&](const Instruction& other) {
    return other.function == instruction.function && other.operands == instruction.operands &&
           std::bit_cast<std::uint64_t>(other.number) == std::bit_cast<std::uint64_t>(instruction.number);
  };
  const auto id = static_cast<int>(std::ranges::find_if(code_, is_same) - code_.begin());
  if (id == std::ssize(code_)) code_.push_back(instruction);
  return {this, id};
}

std::optional<double> ExpressionBuilder::value_of(Term term) const {
  const Instruction& instruction = code_[term.id];
  return instruction.function == Function::constant ? std::optional(instruction.number) : std::nullopt;
}

std::optional<Term> ExpressionBuilder::simplified(Function function, const std::vector<Term>& operands) {
  const Term a = operands.front();
  const Term last = operands.back();
  const std::optional<double> first_value = value_of(a);
  const std::optional<double> last_value = value_of(last);
  if (function == Function::where && first_value) return *first_value != 0 ? operands[1] : last;
  // A constant is rounded to fp32 only later, which could turn a comparison.
  if (first_value && last_value && function < Function::fmod) {
    return constant(math::evaluate(function, *first_value, *last_value, 0.0));
  }
  if (function == Function::equal && first_value && last_value && (*first_value == 0 || *last_value == 0)) {
    return constant(*first_value == *last_value ? 1 : 0);
  }
  if ((function == Function::add || function == Function::subtract) && last_value == 0) return a;
  if ((function == Function::multiply || function == Function::divide) && last_value == 1) return a;
  if ((function == Function::add && first_value == 0) || (function == Function::multiply && first_value == 1)) {
    return last;
  }
  if (function != Function::pow || !last_value) return std::nullopt;
  constexpr double kMostFactors = 8;
  const double power = *last_value;
  // Any other half would have a slope of 0 / 0 at 0.
  if (std::abs(power) > kMostFactors || (power != std::floor(power) && std::abs(power) != 0.5)) return std::nullopt;
  Term product = power == std::floor(power) ? constant(1) : ops::call(Function::sqrt, a);
  for (int factor = 1; factor <= std::abs(power); ++factor) product = product * a;
  return power < 0 ? constant(1) / product : product;
}

Term ExpressionBuilder::call(Function function, const std::vector<Term>& operands) {
  if (const std::optional<Term> simpler = simplified(function, operands)) return *simpler;
  Instruction instruction{function};
  std::ranges::transform(operands, instruction.operands.begin(), &Term::id);
  return add(instruction);
}

namespace {

std::vector<Term> operands_of(const Instruction& instruction, const std::vector<Term>& values) {
  std::vector<Term> operands(math::arity_of(instruction.function));
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = values[instruction.operands.at(i)];
  return operands;
}

}  // namespace

std::vector<Term> ExpressionBuilder::include(const Expression& expression,
                                             const std::function<std::optional<Term>(std::size_t)>& replace) {
  std::vector<Term> values;
  for (const Instruction& instruction : expression) {
    const std::vector<Term> operands = operands_of(instruction, values);
    const std::optional<Term> own = replace ? replace(values.size()) : std::nullopt;
    values.push_back(own ? *own : (operands.empty() ? add(instruction) : call(instruction.function, operands)));
  }
  return values;
}

std::optional<Term> derivative(const Expression& expression, const std::vector<Term>& values, std::size_t input,
                               Term seed) {
  std::vector<std::optional<Term>> adjoints(expression.size());
  adjoints.back() = seed;
  for (std::size_t index = expression.size(); index-- > 0;) {
    const Instruction& instruction = expression[index];
    const std::optional<Term> adjoint = adjoints[index];
    if (instruction.function == Function::input && instruction.index() == input) return adjoint;
    const std::vector<Term> operands = operands_of(instruction, values);
    for (int i = 0; adjoint && i < std::ssize(operands); ++i) {
      const std::optional<Term> part = chain_rule(instruction.function, operands, values[index], i, *adjoint);
      std::optional<Term>& sum = adjoints[instruction.operands.at(i)];
      if (part) sum = sum ? *sum + *part : *part;
    }
  }
  return std::nullopt;
}

Expression ExpressionBuilder::finish(Term result) const {
  std::vector<bool> is_needed(result.id + 1);
  is_needed.back() = true;
  for (int id = result.id; id >= 0; --id) {
    for (int i = 0; is_needed[id] && i < math::arity_of(code_[id].function); ++i) {
      is_needed[code_[id].operands.at(i)] = true;
    }
  }
  Expression expression;
  std::vector<int> new_ids;
  for (int id = 0; id <= result.id; ++id) {
    new_ids.push_back(static_cast<int>(expression.size()));
    if (!is_needed[id]) continue;
    Instruction& instruction = expression.emplace_back(code_[id]);
    for (int i = 0; i < math::arity_of(instruction.function); ++i) {
      instruction.operands.at(i) = new_ids[instruction.operands.at(i)];
    }
  }
  return expression;
}

}  // namespace tutti::ops
