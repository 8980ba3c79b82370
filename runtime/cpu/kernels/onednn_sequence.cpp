#include "runtime/cpu/kernels/onednn_sequence.h"

#include "runtime/cpu/rehearsal.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/activations.h"
#include "runtime/math/half.h"

namespace tutti::cpu::onednn {

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::primitive_attr attributes(bool accumulate) {
  dnnl::post_ops post_ops;
  if (accumulate) post_ops.append_sum();
  dnnl::primitive_attr result;
  result.set_post_ops(post_ops);
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return result;
}

KernelPointer Sequence::make(const std::function<bool(Sequence&)>& add_steps) {
  auto sequence = std::make_unique<Sequence>();
  try {
    if (add_steps(*sequence)) return sequence;
  } catch (const dnnl::error& error) {
    if (error.status != dnnl_unimplemented && error.status != dnnl_invalid_arguments) throw;
  }
  return nullptr;
}

Source Sequence::temporary(const Desc& desc) {
  const Source source{Source::Kind::workspace, bytes_};
  bytes_ += round_up(desc.get_size(), kAlignment);
  return source;
}

void Sequence::add(const dnnl::primitive_desc_base& desc, std::vector<Argument> arguments) {
  arguments.push_back({DNNL_ARG_SCRATCHPAD, temporary(desc.scratchpad_desc())});
  std::vector<dnnl::memory> memories;
  std::vector<dnnl_exec_arg_t> handles;
  for (const Argument& argument : arguments) {
    memories.emplace_back(desc.query_md(dnnl::query::exec_arg_md, argument.role), engine(), nullptr);
    handles.push_back({argument.role, memories.back().get()});
  }
  // The C call, because the C++ one builds a vector each time.
  add([=, primitive = dnnl::primitive(desc.get()), stream = stream_](const Operands& operands) {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      memories[i].set_data_handle(arguments[i].source.address(operands));
    }
    Rehearsal::run_library([&] {
      dnnl::error::wrap_c_api(
          dnnl_primitive_execute(primitive.get(), stream.get(), static_cast<int>(handles.size()), handles.data()),
          "oneDNN could not run a kernel");
    });
  });
}

// Not oneDNN's own ReLU, which turns NaN into zero and so would hide a layer that has diverged.
void Sequence::add_relu(std::int64_t count) {
  add([count](const Operands& operands) {
    for_each_value(count, [y = operands.out<float>(0)](std::int64_t i) { y[i] = math::Relu::value(y[i]); });
  });
}

void Sequence::reorder(Source from, const Desc& from_desc, Source to, const Desc& to_desc, bool accumulate) {
  add(dnnl::reorder::primitive_desc(engine(), from_desc, engine(), to_desc, attributes(accumulate)),
      {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

Source Sequence::reordered(Source from, const Desc& from_desc, const Desc& to_desc) {
  const Source to = temporary(to_desc);
  reorder(from, from_desc, to, to_desc);
  return to;
}

Source Sequence::factor(std::size_t index, std::int64_t count, dnnl::memory::data_type type) {
  if (type == kFloat) return input(index);
  const Source copy = temporary(Desc({count}, type, Tag::a));
  add([=](const Operands& operands) {
    for_each_value(count,
                   [from = operands.in<float>(index), to = reinterpret_cast<math::BFloat16*>(copy.address(operands))](
                       std::int64_t i) { to[i] = math::BFloat16(from[i]); });
  });
  return copy;
}

}  // namespace tutti::cpu::onednn
