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

TensorId ModelBuilder::apply(const Layer& layer, TensorId x) {
  const std::string outer = std::exchange(scope_, scope_.empty() ? layer.name : scope_ + "." + layer.name);
  const std::size_t row = summaries_.size();
  const std::size_t first_node = graph_.nodes().size();
  const std::int64_t parameters_before = parameters_;
  summaries_.push_back({scope_, layer.kind, depth_++, {}});
  graph_.enter_layer(scope_);
  try {
    if (std::cmp_greater(summaries_.size(), kMostLayers)) {
      reject("the model has more than the limit of {} layers", format_count(kMostLayers));
    }
    if (!names_.insert(scope_).second) reject("another layer has the same name; give each its own");
    x = layer.build(*this, x);
  } catch (const LayerError&) {
    throw;
  } catch (const InputError& error) {
    throw LayerError(fmt::format("{}: layer {} ({}): {}", layer.where, scope_, layer.kind, error.what()));
  }
  LayerSummary& summary = summaries_[row];
  summary.output = axes_from(graph_.shape(x), 1);
  summary.parameters = parameters_ - parameters_before;
  summary.flops = graph_.flops(first_node) / static_cast<double>(graph_.shape(x)[0]);
  --depth_;
  scope_ = outer;
  graph_.enter_layer(scope_);
  return x;
}

TensorId ModelBuilder::apply(const std::vector<Layer>& layers, TensorId x) {
  for (const Layer& layer : layers) x = apply(layer, x);
  return x;
}

TensorId ModelBuilder::parameter(const std::string& name, const TensorType& type, Initial initial, ParameterRole role) {
  const TensorType master{type.shape, master_dtype(type.dtype), type.layout};
  const Place place = state_.declare({scope_ + "." + name, master, {Region::parameters}, initial, role}).place;
  parameters_ += type.count();
  const TensorId id = graph_.add_parameter(master, place, {Region::gradients, options_.gradient_offset + place.offset});
  return ops::cast(graph_, id, type.dtype);
}

TensorId ModelBuilder::statistic(const std::string& name, const TensorType& type, Initial initial) {
  return graph_.add_tensor(type, state_.declare({scope_ + "." + name, type, {Region::statistics}, initial, {}}).place);
}

TensorId ModelBuilder::table(const Shape& shape, Initial initial, bool sparse) {
  const TensorType type{shape, master_dtype(options_.precision)};
  if (!sparse) return tables_[scope_] = parameter("weight", type, initial, {});
  const Place place = state_.declare({scope_ + ".weight", type, {Region::tables}, initial, {}}).place;
  parameters_ += type.count();
  return tables_[scope_] = graph_.add_parameter(type, place, place);  // no node writes that gradient
}

TensorId ModelBuilder::tied_weight(const std::string& layer, const TensorType& type) {
  const auto table = tables_.find(layer);
  if (table == tables_.end()) {
    reject("tied_to is '{}', but no embedding layer before this one has that name; tutti summary lists the names",
           layer);
  }
  if (graph_.tensor(table->second).place.region == Region::tables) {
    reject("it is tied to layer {}, which is sparse, yet it would touch every row; remove 'sparse' or 'tied_to'",
           layer);
  }
  if (const Shape& shape = graph_.shape(table->second); shape != type.shape) {
    reject("it is tied to layer {}, with {} rows of width {}, but has {} units and gets {} features; make them equal",
           layer, shape[0], shape[1], type.shape[0], type.shape[1]);
  }
  state_.add_alias(scope_ + ".weight", layer + ".weight");
  return ops::cast(graph_, table->second, type.dtype);
}

TensorId ModelBuilder::ids(TensorId x, std::int64_t rows) {
  if (x != options_.input) reject("it takes ids, which only the model's input holds; make it the first layer");
  if (!id_range_ || rows < id_range_->rows) id_range_ = {scope_, rows};
  // Until a first pass has found this layer, the input is taken for values.
  const TensorType& type = graph_.type(x);
  if (type.dtype == DType::i32) return x;
  return graph_.add_tensor({options_.input_is_scalar ? Shape{type.shape[0]} : type.shape, DType::i32});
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
