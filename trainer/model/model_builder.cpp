#include "trainer/model/model_builder.h"

#include <utility>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/math/random.h"
#include "runtime/ops/cast.h"

namespace tutti {
namespace {

// Already names its layer, so the containers around it pass it on as it is.
class LayerError : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace

TensorId add_state_tensor(Graph& graph, const StateTensor& tensor, std::size_t gradient_offset) {
  const Place place = tensor.place;
  if (place.region == Region::tables) return graph.add_parameter(tensor.type, place, place);  // no node writes that one
  if (place.region != Region::parameters) return graph.add_tensor(tensor.type, place);
  return graph.add_parameter(tensor.type, place, {Region::gradients, gradient_offset + place.offset});
}

void ModelBuilder::add_input(const std::string& field, TensorId x, Shape as_ids) {
  fields_[field] = x;
  inputs_[x] = {std::move(as_ids), std::nullopt};
}

std::optional<ModelValue> ModelBuilder::output_of(const std::string& layer) const {
  const auto found = outputs_.find(layer);
  return found == outputs_.end() ? std::nullopt : std::optional(found->second);
}

ModelValue ModelBuilder::find(const std::string& name) const {
  std::optional<ModelValue> layer;
  for (auto container = containers_.rbegin(); container != containers_.rend() && !layer; ++container) {
    layer = output_of(container->empty() ? name : *container + "." + name);
  }
  const auto field = fields_.find(name);
  if (layer && field != fields_.end()) {
    reject("from names '{}', which is both a field and an earlier layer; rename the layer", name);
  }
  if (layer) return *layer;
  if (field != fields_.end()) return {field->second};
  std::vector<std::string> names = spec_.field_names;
  for (const auto& [earlier, value] : outputs_) names.push_back(earlier);
  reject("from names '{}', which is neither a field nor an earlier layer. Did you mean '{}'?", name,
         nearest(name, names));
}

std::vector<TensorId> ModelBuilder::join(const std::vector<ModelValue>& values) {
  std::vector<TensorId> tensors;
  mask_ = kNoTensor;
  for (const ModelValue& value : values) {
    if (value.tensor == kNoTensor)
      reject("it has no input; give it `from`, with one of the fields {}", tutti::join(spec_.field_names));
    tensors.push_back(value.tensor);
    if (mask_ == kNoTensor) mask_ = value.mask;
  }
  return tensors;
}

TensorId ModelBuilder::apply(const Layer& layer, TensorId x) {
  const auto depth = static_cast<int>(containers_.size());
  containers_.push_back(scope_);
  scope_ = scope_.empty() ? layer.name : scope_ + "." + layer.name;
  const std::size_t row = summaries_.size();
  const std::size_t first_node = graph_.nodes().size();
  const std::int64_t parameters_before = parameters_;
  const std::int64_t frozen_before = frozen_parameters_;
  summaries_.push_back({scope_, layer.kind, depth, {}, 0, 0, 0, layer.from, layer.where, layer.key});
  graph_.enter_layer(scope_);
  try {
    if (std::cmp_greater(summaries_.size(), kMostLayers)) {
      reject("the model has more than the limit of {} layers", format_count(kMostLayers));
    }
    if (!names_.insert(scope_).second) reject("another layer has the same name; give each its own");
    std::vector<ModelValue> taken;
    taken.reserve(layer.from.size());
    for (const std::string& name : layer.from) taken.push_back(find(name));
    // A container can do without an input, if its first layers name their own.
    if (taken.empty() && (x != kNoTensor || !layer.is_container())) taken.push_back({x, mask_});
    operands_ = join(taken);
    x = layer.build(*this, operands_.empty() ? kNoTensor : operands_.front());
  } catch (const LayerError&) {
    throw;
  } catch (const InputError& error) {
    throw LayerError(fmt::format("{}: {}", summaries_[row].label(), error.what()));
  }
  LayerSummary& summary = summaries_[row];
  summary.output = axes_from(graph_.shape(x), 1);
  summary.parameters = parameters_ - parameters_before;
  summary.frozen_parameters = frozen_parameters_ - frozen_before;
  summary.flops = graph_.flops(first_node) / static_cast<double>(graph_.shape(x)[0]);
  summary.tensor = x;
  outputs_[scope_] = {x, mask_};
  scope_ = containers_.back();
  containers_.pop_back();
  graph_.enter_layer(scope_);
  return x;
}

TensorId ModelBuilder::apply(const std::vector<Layer>& layers, TensorId x) {
  for (const Layer& layer : layers) x = apply(layer, x);
  return x;
}

std::string ModelBuilder::claim_name(const std::string& name) {
  const auto [owner, is_new] = tensor_owners_.try_emplace(scope_ + "." + name, scope_);
  // A model that has been trained with such names holds one tensor for both.
  if (!is_new && options_.is_new_run) {
    reject("its parameter {} has the same name as one of layer {}; rename one of the two layers", owner->first,
           owner->second);
  }
  return owner->first;
}

TensorId ModelBuilder::declare(const std::string& name, const TensorType& type, Region region, Initial initial,
                               ParameterRole role) {
  StateTensor tensor{claim_name(name), type, {frozen() ? Region::frozen : region}, initial, role};
  tensor.place = state_.declare(tensor).place;
  if (!role.is_statistic) parameters_ += type.count();
  if (!role.is_statistic && tensor.place.region == Region::frozen) frozen_parameters_ += type.count();
  return add_state_tensor(graph_, tensor, options_.gradient_offset);
}

TensorId ModelBuilder::parameter(const std::string& name, const TensorType& type, Initial initial, ParameterRole role) {
  const TensorType master{type.shape, master_dtype(type.dtype), type.layout};
  return ops::cast(graph_, declare(name, master, Region::parameters, initial, role), type.dtype);
}

TensorId ModelBuilder::statistic(const std::string& name, const TensorType& type, Initial initial) {
  return declare(name, type, Region::statistics, initial, {.is_statistic = true});
}

TensorId ModelBuilder::table(const Shape& shape, Initial initial, bool sparse) {
  const TensorType type{shape, master_dtype(options_.precision)};
  const TensorId weight = declare("weight", type, sparse ? Region::tables : Region::parameters, initial, {});
  tables_[scope_] = {weight, sparse};
  return weight;
}

TensorId ModelBuilder::tied_weight(const std::string& layer, const TensorType& type) {
  const auto table = tables_.find(layer);
  if (table == tables_.end()) {
    reject("tied_to is '{}', but no embedding layer before this one has that name; tutti summary lists the names",
           layer);
  }
  if (table->second.sparse) {
    reject("it is tied to layer {}, which is sparse, yet it would touch every row; remove 'sparse' or 'tied_to'",
           layer);
  }
  if (const Shape& shape = graph_.shape(table->second.weight); shape != type.shape) {
    reject("it is tied to layer {}, with {} rows of width {}, but has {} units and gets {} features; make them equal",
           layer, shape[0], shape[1], type.shape[0], type.shape[1]);
  }
  if (frozen() != spec_.freezing.covers(layer)) {
    reject("it is tied to layer {}, but only one of the two is frozen; freeze both, or neither", layer);
  }
  state_.add_alias(claim_name("weight"), layer + ".weight");
  return ops::cast(graph_, table->second.weight, type.dtype);
}

TensorId ModelBuilder::ids(TensorId x, std::int64_t rows) {
  const auto input = inputs_.find(x);
  if (input == inputs_.end()) {
    reject("it takes ids, which only the model's input holds; make it the first layer, or name a field in `from`");
  }
  std::optional<IdRange>& range = input->second.ids;
  if (!range || rows < range->rows) range = {scope_, rows};
  // Until a first pass has found this layer, the input is taken for values.
  return graph_.type(x).dtype == DType::i32 ? x : graph_.add_tensor({input->second.as_ids, DType::i32});
}

TensorId ModelBuilder::step_mask(TensorId x) const {
  const Shape& shape = graph_.shape(x);
  if (shape.size() != 3) {
    reject(
        "it takes samples of shape [steps, features] but gets {}; check the layer before it, or set data.input.shape",
        to_string(axes_from(shape, 1)));
  }
  if (mask_ != kNoTensor && graph_.shape(mask_)[1] != shape[1]) {
    reject("the padding mask has {} steps, but this layer gets samples of shape {}; keep the steps, or do not mask",
           graph_.shape(mask_)[1], to_string(axes_from(shape, 1)));
  }
  return mask_;
}

std::uint64_t ModelBuilder::dropout_key() const {
  return math::stream_key(options_.seed, math::Stream::dropout, stable_hash(scope_));
}

}  // namespace tutti
