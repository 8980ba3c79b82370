#pragma once

#include <dnnl.hpp>
#include <functional>
#include <string_view>
#include <tuple>
#include <vector>

#include "runtime/cpu/kernel_table.h"

// Kernels that are made of oneDNN's primitives.
namespace tutti::cpu::onednn {

using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
inline constexpr auto kFloat = dnnl::memory::data_type::f32;
inline constexpr auto kBFloat16 = dnnl::memory::data_type::bf16;

const dnnl::engine& engine();

dnnl::primitive_attr attributes(bool accumulate = false);

// Hides the one difference between oneDNN 2 and 3 in how a primitive is described.
template <class Primitive, class Leading, class... Trailing>
auto describe(const Leading& problem, const Trailing&... trailing) {
  return std::apply(
      [&](const auto& attr, const auto&... args) {
#if DNNL_VERSION_MAJOR >= 3
        return typename Primitive::primitive_desc(engine(), args..., trailing..., attr);
#else
        return typename Primitive::primitive_desc(typename Primitive::desc(args...), attr, engine(), trailing...);
#endif
      },
      problem);
}

inline bool uses(const dnnl::primitive_desc_base& desc, std::string_view family) {
  return std::string_view(desc.impl_info_str()).starts_with(family);
}

// Where an argument of a step lies.
struct Source {
  enum class Kind : std::uint8_t { input, output, workspace };
  Kind kind;
  std::size_t index;  // of the operand, or the offset in the workspace

  [[nodiscard]] std::byte* address(const Operands& operands) const {
    if (kind == Kind::input) return const_cast<std::byte*>(operands.inputs[index]);
    return kind == Kind::output ? operands.outputs[index] : operands.workspace + index;
  }
};

inline Source input(std::size_t index) { return {Source::Kind::input, index}; }
inline Source output(std::size_t index) { return {Source::Kind::output, index}; }

// A few primitives in a row, with their temporaries in the workspace.
class Sequence : public Kernel {
 public:
  struct Argument {
    int role;
    Source source;
  };

  // Null if `add_steps` gives false, or asks for what oneDNN lacks.
  static KernelPointer make(const std::function<bool(Sequence&)>& add_steps);

  Source temporary(const Desc& desc);

  void add(std::function<void(const Operands&)> step) { steps_.push_back(std::move(step)); }
  void add(const dnnl::primitive_desc_base& desc, std::vector<Argument> arguments);
  void add_relu(std::int64_t count);

  void reorder(Source from, const Desc& from_desc, Source to, const Desc& to_desc, bool accumulate = false);
  Source reordered(Source from, const Desc& from_desc, const Desc& to_desc);

  // An input of `count` values in fp32, or else its copy in this type.
  Source factor(std::size_t index, std::int64_t count, dnnl::memory::data_type type);

  [[nodiscard]] std::size_t workspace_bytes() const override { return bytes_; }

  void run(const Operands& operands) override {
    for (const auto& step : steps_) step(operands);
  }

 private:
  dnnl::stream stream_{engine()};
  std::vector<std::function<void(const Operands&)>> steps_;
  std::size_t bytes_ = 0;
};

}  // namespace tutti::cpu::onednn
