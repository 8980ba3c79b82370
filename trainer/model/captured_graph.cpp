#include "trainer/model/captured_graph.h"

#include "runtime/device/tensor_values.h"
#include "runtime/math/random.h"
#include "runtime/ops/products.h"
#include "runtime/ops/softmax.h"
#include "runtime/ops/sources.h"
#include "runtime/ops/transform.h"

namespace tutti {
namespace {

using io::ValueKind;
using StateKind = io::ModelFile::StateKind;

// For what no module does, such as the loss.
constexpr const char* kOutsideModules = "(model)";

template <class Enum, class Names>
std::optional<Enum> named(const Names& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

std::set<std::string> convolution_weights(const io::FileGraph& graph) {
  std::set<std::string> names;
  for (const io::FileNode& node : graph.nodes) {
    if (node.op != "convolution" || node.inputs.size() < 2) continue;
    const io::FileNode* weight = &graph.nodes[node.inputs[1]];
    while ((weight->op == "view" || weight->op == "detach") && !weight->inputs.empty()) {
      weight = &graph.nodes[weight->inputs[0]];
    }
    if (weight->op == "state" && weight->texts.contains("name")) names.insert(weight->text("name"));
  }
  return names;
}

}  // namespace

ParameterStore captured_state(const io::ModelFile& file, const Freezing& freezing, DType precision) {
  const std::set<std::string> filters = convolution_weights(file.train);
  ParameterStore store;
  store.model_file = file.path;
  for (const auto& [name, kind, aliases, shape, saved] : file.state) {
    constexpr std::array kRegions{Region::parameters, Region::tables, Region::frozen, Region::statistics,
                                  Region::frozen};
    const bool is_buffer = kind == StateKind::statistic || kind == StateKind::buffer;
    const Region region = !is_buffer && freezing.covers(name) ? Region::frozen : kRegions.at(static_cast<int>(kind));
    if (kind == StateKind::table && shape.size() != 2) reject("{}: the table '{}' is no matrix", file.path, name);
    const bool is_bias = name.substr(name.rfind('.') + 1).find("bias") != std::string::npos && shape.size() <= 1;
    const Layout layout = filters.contains(name) && shape.size() > 2 && kind != StateKind::statistic
                              ? Layout::channels_last
                              : Layout::row_major;
    store.declare({name,
                   {shape.empty() ? Shape{1} : shape, master_dtype(precision), layout},
                   {region},
                   {},
                   {.is_bias = is_bias, .is_norm = !is_bias && shape.size() <= 1, .is_statistic = is_buffer},
                   saved});
    for (const std::string& alias : aliases) store.add_alias(alias, name);
  }
  return store;
}

const char* CapturedGraph::batch_advice() const {
  constexpr std::int64_t kLeastTraced = 3;
  if (rows_ < options_.batch.smallest_local) {
    return ". That is a rank's part of the last batch of an epoch, so choose a data.batch_size that leaves more";
  }
  return rows_ < kLeastTraced ? ". Try a larger data.batch_size, or fewer ranks" : "";
}

// The file is input, so whatever goes wrong in building it is the input's fault.
template <class Work>
auto CapturedGraph::naming(std::string_view module, std::string_view op, Work work) {
  try {
    graph_.enter_layer(std::string(module));
    return work();
  } catch (const std::runtime_error& error) {
    reject("{}: {} in {} cannot run on a local batch of {}: {}{}", file_.path, op, module, rows_, error.what(),
           batch_advice());
  }
}

CapturedGraph::CapturedGraph(const io::ModelFile& file, const io::FileGraph& source, const ParameterStore& state,
                             Graph& graph, const Fields& fields, std::int64_t rows, const ForwardOptions& options,
                             Draws draws)
    : file_(file),
      graph_(graph),
      builder_(graph),
      fields_(fields),
      rows_(rows),
      options_(options),
      wide_(master_dtype(options.precision)),
      draws_(std::move(draws)) {
  if (rows < source.least_batch) {
    reject("{}: the model does something else below a batch of {}, but gets a local batch of {}{}", file.path,
           source.least_batch, rows, batch_advice());
  }
  for (const StateTensor& tensor : state.tensors()) declared_[tensor.name] = &tensor;
  for (const io::FileNode& node : source.nodes) {
    naming(node.module.empty() ? kOutsideModules : node.module, node.op, [&] { add_node(node); });
  }
  for (const io::FileGraph::Named& update : source.updates) {
    naming(kOutsideModules, "the update of " + update.name, [&] { update_statistic(update); });
  }
}

void CapturedGraph::add_node(const io::FileNode& node) {
  Call call{node, {}, node.shape(rows_)};
  for (const std::size_t input : node.inputs) call.in.push_back(values_[input]);
  const std::size_t first_node = graph_.nodes().size();
  graph_.allow_bf16_factors(options_.rounds_factors);  // an op that must be exact takes this back
  Strided result = build(call);
  if (result.shape != call.shape)
    reject("it gives the shape {}, not {}", to_string(result.shape), to_string(call.shape));
  if (node.kind != ValueKind::real || !is_float(builder_.dtype(result))) {
    result = builder_.cast(result, dtype_of(node.kind));
  }
  values_.push_back(std::move(result));
  summarise(call, first_node);
}

ops::Strided CapturedGraph::build(const Call& call) {
  using Self = CapturedGraph;
  using Build = Strided (*)(Self&, const Call&);
  struct Kind {
    std::size_t least_inputs, most_inputs;
    Build build;
  };
  // clang-format off
  static const std::map<std::string, Kind, std::less<>> kinds{
    {"field", {0, 0, [](Self& s, const Call& c) { return s.field(c); }}},
    {"state", {0, 0, [](Self& s, const Call& c) { return s.state(c); }}},
    {"random", {0, 0, [](Self& s, const Call& c) { return s.random(c); }}},
    {"constant", {0, 0, [](Self& s, const Call& c) {
      const DType dtype = s.dtype_of(c.node.kind);
      return s.constant(s.file_.constant(c.node.text("name"), dtype), c.shape, dtype);
    }}},
    {"full", {0, 0, [](Self& s, const Call& c) {
      return s.builder_.full(c.shape, c.node.real("value", s.rows_), s.dtype_of(c.node.kind));
    }}},
    {"iota", {0, 0, [](Self& s, const Call& c) { return s.builder_.iota(c.shape, s.places(c), s.dtype_of(c.node.kind)); }}},
    {"view", {1, 1, [](Self& s, const Call& c) { return s.builder_.view(c.in[0], c.shape, s.places(c)); }}},
    {"overwrite", {2, 2, [](Self& s, const Call& c) {
      return s.builder_.overwrite(s.builder_.cast(c.in[0], s.result_dtype(c, true)), c.in[1], s.places(c));
    }}},
    {"concat", {1, SIZE_MAX, [](Self& s, const Call& c) { return s.builder_.concat(c.in, c.axis(), s.result_dtype(c, true)); }}},
    {"pad", {1, 1, [](Self& s, const Call& c) { return s.builder_.pad(c.in[0], c.shape, c.node.integers("before", 0, s.rows_)); }}},
    {"detach", {1, 1, [](Self& s, const Call& c) { return s.builder_.detach(c.in[0]); }}},
    {"cast", {1, 1, [](Self& s, const Call& c) { return s.builder_.cast(c.in[0], s.dtype_of(c.node.kind)); }}},
    {"cumsum", {1, 1, [](Self& s, const Call& c) { return s.builder_.cumulative_sum(c.in[0], c.axis()); }}},
    {"argsort", {1, 1, [](Self& s, const Call& c) { return s.builder_.argsort(c.in[0], c.axis(), c.node.flag("descending")); }}},
    {"gather", {2, 2, [](Self& s, const Call& c) { return s.builder_.gather(c.in[0], c.in[1], c.axis()); }}},
    {"scatter", {2, 2, [](Self& s, const Call& c) {
      const auto combine = named<math::Combine>(math::kCombineNames, c.node.text("combine"));
      if (!combine || c.axis() >= c.shape.size()) reject("its 'combine' or its axis is unknown");
      return s.builder_.scatter(*combine, c.in[0], c.in[1], c.axis(), c.shape[c.axis()]);
    }}},
    {"matmul", {2, 3, [](Self& s, const Call& c) {
      const bool is_exact = c.node.flag("exact") || c.node.kind != ValueKind::real;
      if (is_exact) s.graph_.allow_bf16_factors(false);
      return matmul(s.builder_, c.in[0], c.in[1], c.in.size() > 2 ? std::optional(c.in[2]) : std::nullopt,
                    is_exact ? s.wide_ : s.options_.precision);
    }}},
    {"transform", {2, 2, [](Self& s, const Call& c) {
      s.graph_.allow_bf16_factors(false);
      return transform(s.builder_, c.in[0], c.in[1], c.axis(), s.wide_);
    }}},
    {"softmax", {1, 1, [](Self& s, const Call& c) { return softmax(s.builder_, c.in[0], c.axis(), c.node.flag("safe")); }}},
    {"attention", {3, 4, [](Self& s, const Call& c) {
      return attention(s.builder_, {c.in[0], c.in[1], c.in[2], c.in.size() > 3 ? std::optional(c.in[3]) : std::nullopt,
                                    c.node.real("scale"), c.node.flag("causal")}, s.options_.precision);
    }}},
    {"lookup", {2, 2, [](Self& s, const Call& c) { return s.lookup(c); }}},
    {"convolution", {2, 3, [](Self& s, const Call& c) { return s.convolution(c); }}},
    {"max_pool", {1, 1, [](Self& s, const Call& c) { return s.pool(c); }}},
    {"average_pool", {1, 1, [](Self& s, const Call& c) { return s.pool(c); }}},
    {"batch_norm", {3, 3, [](Self& s, const Call& c) { return s.norm(c); }}},
    {"layer_norm", {3, 3, [](Self& s, const Call& c) { return s.norm(c); }}},
    {"group_norm", {3, 3, [](Self& s, const Call& c) { return s.norm(c); }}},
    {"recurrent", {5, 9, [](Self& s, const Call& c) { return s.recurrent(c); }}}};
  // clang-format on

  const std::string& op = call.node.op;
  const auto require_inputs = [&](std::size_t least, std::size_t most) {
    if (call.in.size() < least || call.in.size() > most) reject("it cannot have {} inputs", call.in.size());
  };
  if (const auto kind = kinds.find(op); kind != kinds.end()) {
    require_inputs(kind->second.least_inputs, kind->second.most_inputs);
    return kind->second.build(*this, call);
  }
  if (const auto combine = named<math::Combine>(math::kCombineNames, op)) {
    require_inputs(1, 1);
    return builder_.reduce(*combine, call.in[0], call.shape, dtype_of(call.node.kind));
  }
  using enum math::Function;
  const math::Function function = named<math::Function>(math::kFunctionNames, op).value_or(input);
  if (math::arity_of(function) == 0 || (function > sigmoid && function < add)) reject("this Tutti has no such op");
  require_inputs(math::arity_of(function), math::arity_of(function));
  // One number, such as the -1e9 that fills a mask, may be beyond fp16.
  const bool selects_wide =
      function == where && (!is_half(builder_.dtype(call.in[1])) || !is_half(builder_.dtype(call.in[2])));
  const bool keeps_16_bits = (math::is_cheap(function) && !selects_wide) || (function >= relu && function <= sigmoid);
  return builder_.apply(function, call.shape, call.in, result_dtype(call, keeps_16_bits));
}

DType CapturedGraph::dtype_of(ValueKind kind) const {
  return kind == ValueKind::real ? wide_ : (kind == ValueKind::integer ? DType::i32 : DType::u8);
}

// As under PyTorch's autocast: products give 16 bits, and the rest follows its widest operand that is not one number.
DType CapturedGraph::result_dtype(const Call& call, bool may_be_half) const {
  const auto has_16_bits = [&](const Strided& x) { return is_half(builder_.dtype(x)); };
  const auto is_wide = [&](const Strided& x) {
    return builder_.dtype(x) == wide_ && place_count(x.shape, x.access) > 1;
  };
  const bool stays_half = may_be_half && call.node.kind == ValueKind::real &&
                          std::ranges::any_of(call.in, has_16_bits) && std::ranges::none_of(call.in, is_wide);
  return stays_half ? options_.precision : dtype_of(call.node.kind);
}

ops::Access CapturedGraph::places(const Call& call) const {
  return {call.node.integers("strides", -kMaxElements, rows_), call.node.integer("offset", -kMaxElements, rows_)};
}

ops::Strided CapturedGraph::constant(std::shared_ptr<const std::vector<std::byte>> bytes, const Shape& shape,
                                     DType dtype) {
  const TensorType type{shape.empty() ? Shape{1} : shape, dtype};
  if (bytes->size() != type.bytes()) reject("its values do not fill the shape {}", to_string(shape));
  return {graph_.apply(make_op<ops::Constant>(std::move(bytes)), {}, type), shape, ops::dense_access(shape)};
}

ops::Strided CapturedGraph::field(const Call& call) {
  const auto found = fields_.find(call.node.text("name"));
  if (found == fields_.end() || graph_.type(found->second).count() != element_count(call.shape)) {
    reject("there is no field '{}' of shape {}", call.node.text("name"), to_string(call.shape));
  }
  return {found->second, call.shape, ops::dense_access(call.shape)};
}

const StateTensor& CapturedGraph::declared(const std::string& name) const {
  const auto found = declared_.find(name);
  if (found == declared_.end()) reject("there is no tensor '{}'", name);
  return *found->second;
}

TensorId CapturedGraph::state_tensor(const std::string& name) const {
  return state_tensors_.contains(name) ? state_tensors_.at(name) : kNoTensor;
}

TensorId CapturedGraph::tensor_of(const StateTensor& tensor) {
  const auto [entry, is_new] = state_tensors_.try_emplace(tensor.name);
  if (is_new) entry->second = add_state_tensor(graph_, tensor, options_.gradient_offset);
  return entry->second;
}

ops::Strided CapturedGraph::state(const Call& call) {
  const StateTensor& tensor = declared(call.node.text("name"));
  Strided x = builder_.whole(tensor_of(tensor));
  if (tensor.saved.is_scalar) x = x.permuted({});
  if (tensor.place.region != Region::statistics) return x;
  // The mean over the ranks may leave a counter just below its value.
  if (call.node.kind != ValueKind::real) return builder_.apply(math::Function::round, x.shape, {x}, wide_);
  return builder_.copy(x, wide_);  // the backward pass needs the values from before the update
}

void CapturedGraph::update_statistic(const io::FileGraph::Named& update) {
  const StateTensor& tensor = declared(update.name);
  const Strided& value = values_[update.node];
  if (!options_.training || tensor.place.region != Region::statistics ||
      element_count(value.shape) != tensor.type.count()) {
    reject("that is no statistic of shape {}", to_string(value.shape));
  }
  builder_.write(value, graph_.add_tensor(tensor.type, tensor.place));
}

ops::Strided CapturedGraph::random(const Call& call) {
  using Distribution = ops::Random::Distribution;
  const auto distribution =
      named<Distribution>(std::array{"uniform", "normal", "bernoulli"}, call.node.text("distribution"));
  if (!distribution) reject("its distribution is unknown");
  const bool is_coin = distribution == Distribution::bernoulli;
  const DType dtype = is_coin ? DType::u8 : wide_;
  const std::int64_t key = call.node.integer("key", 0);
  if (const auto draw = draws_.find(key); draw != draws_.end()) {
    return constant(std::make_shared<const std::vector<std::byte>>(stored_bytes(draw->second, dtype)), call.shape,
                    dtype);
  }
  const double probability = is_coin ? call.node.real("probability") : 0;
  if (std::isnan(probability) || probability < 0 || probability > 1) reject("its probability is not from 0 to 1");
  ops::AxisOrder order = ops::row_major_order(call.shape.size());
  std::int64_t samples = 1;
  if (call.node.has("axis")) {
    if (std::erase(order, call.axis()) == 0 || call.shape[call.axis()] % rows_ != 0) reject("its axis has no samples");
    order.insert(order.begin(), call.axis());
    samples = rows_;
  }
  const std::uint64_t stream = math::stream_key(options_.seed, math::Stream::dropout, key);
  const TensorId draws = graph_.apply(make_op<ops::Random>(*distribution, stream, probability), {options_.control},
                                      {{samples, element_count(call.shape) / samples}, dtype});
  return ops::StridedBuilder::over(draws, call.shape, order);
}

TensorId CapturedGraph::output(const io::FileGraph::Named& output) {
  return naming(kOutsideModules, "the output " + output.name, [&] {
    const Strided& y = values_[output.node];
    if (y.shape.empty() || y.shape[0] != rows_) reject("its shape {} has no axis for the samples", to_string(y.shape));
    // A loss may overwrite its input, and the caller may change a result.
    const Strided copy = builder_.copy(y, wide_);
    return builder_.dense(copy.shape.size() == 1 ? copy.with_new_axis(1) : copy, wide_);
  });
}

ModelValue CapturedGraph::loss(const io::FileGraph::Named& loss) {
  return naming(kOutsideModules, "the loss " + loss.name, [&] {
    if (!values_[loss.node].shape.empty() || !values_[loss.count].shape.empty()) reject("it is not one number");
    return ModelValue{builder_.dense(values_[loss.node], wide_), kNoTensor, builder_.dense(values_[loss.count], wide_)};
  });
}

// A module goes by its heaviest op, or else by its first. A parameter counts for the first module that reads it.
void CapturedGraph::summarise(const Call& call, std::size_t first_node) {
  const io::FileNode& node = call.node;
  if (call.in.empty()) {
    const StateTensor* tensor = node.op == "state" ? &declared(node.text("name")) : nullptr;
    if (tensor != nullptr && !tensor->role.is_statistic) uncounted_[values_.size() - 1] = tensor;
    return;
  }
  const std::string name = node.module.empty() ? kOutsideModules : node.module;
  const auto [row, is_new] = module_rows_.try_emplace(name, modules_.size());
  if (is_new) modules_.push_back({name, "view", 0, {}, 0, 0, 0, {}, file_.path, {}});
  LayerSummary& summary = modules_[row->second];
  const double flops = graph_.flops(first_node) / static_cast<double>(rows_);
  const bool is_work = first_node < graph_.nodes().size();
  if (is_work && (summary.kind == "view" || flops > heaviest_flops_[name])) summary.kind = node.op;
  heaviest_flops_[name] = std::max(heaviest_flops_[name], flops);
  summary.flops += flops;
  summary.output = call.shape.empty() || call.shape[0] != rows_ ? call.shape : axes_from(call.shape, 1);
  for (const std::size_t input : node.inputs) {
    const auto parameter = uncounted_.extract(input);
    if (!parameter) continue;
    summary.parameters += parameter.mapped()->type.count();
    if (parameter.mapped()->place.region == Region::frozen)
      summary.frozen_parameters += parameter.mapped()->type.count();
  }
}

}  // namespace tutti
