#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "runtime/math/functions.h"

namespace tutti::ops {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Instruction {
  math::Function function = math::Function::constant;
  std::array<int, 3> operands{};  // earlier instructions
  double number = 0;              // a constant's value, or the index of an input or a position

  [[nodiscard]] std::size_t index() const { return static_cast<std::size_t>(number); }
};

// Arithmetic on single numbers. Its value is that of the last instruction, which all the others feed.
using Expression = std::vector<Instruction>;

// "multiply(x0, exp(x1))", cut short if it is long.
std::string formula_of(const Expression& expression);

class ExpressionBuilder;

// A value in an expression that is being built.
struct Term {
  ExpressionBuilder* builder;
  int id;
};

// It folds constants, and makes each value once.
class ExpressionBuilder {
 public:
  Term input(std::size_t index) { return add({math::Function::input, {}, static_cast<double>(index)}); }
  Term position(std::size_t index) { return add({math::Function::position, {}, static_cast<double>(index)}); }
  Term constant(double value) { return add({math::Function::constant, {}, value}); }
  Term call(math::Function function, const std::vector<Term>& operands);

  // Gives a term for each of its instructions. `replace` may give one of its own for the instruction with this index.
  std::vector<Term> include(const Expression& expression,
                            const std::function<std::optional<Term>(std::size_t)>& replace = {});

  [[nodiscard]] Expression finish(Term result) const;

 private:
  Term add(const Instruction& instruction);
  [[nodiscard]] std::optional<double> value_of(Term term) const;
  std::optional<Term> simplified(math::Function function, const std::vector<Term>& operands);

  Expression code_;
};

template <class... More>
Term call(math::Function function, Term first, More... more) {
  return first.builder->call(function, {first, more...});
}

inline Term operator-(Term a) { return call(math::Function::negate, a); }
inline Term operator+(Term a, Term b) { return call(math::Function::add, a, b); }
inline Term operator-(Term a, Term b) { return call(math::Function::subtract, a, b); }
inline Term operator*(Term a, Term b) { return call(math::Function::multiply, a, b); }
inline Term operator/(Term a, Term b) { return call(math::Function::divide, a, b); }
inline Term where(Term condition, Term a, Term b) { return call(math::Function::where, condition, a, b); }

// `seed` times the slope of an expression, whose instructions are `values`, along one input. None if it is flat.
std::optional<Term> derivative(const Expression& expression, const std::vector<Term>& values, std::size_t input,
                               Term seed);

// `seed` times the slope of y = function(operands) along one operand, with PyTorch's choices at kinks.
std::optional<Term> chain_rule(math::Function function, const std::vector<Term>& operands, Term y, int operand,
                               Term seed);

}  // namespace tutti::ops
