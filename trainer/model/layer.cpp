#include "trainer/model/layer.h"

#include "io/weights/safetensors.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

const LayerKinds& layer_kinds() {
  static const LayerKinds kinds = [] {
    LayerKinds all;
    for (const auto family : {basic_layers, activation_layers, spatial_layers, embedding_layers, recurrent_layers,
                              transformer_layers, container_layers}) {
      for (auto& kind : family()) all.push_back(std::move(kind));
    }
    return all;
  }();
  return kinds;
}

Layer read_layer(const Setting& item, std::size_t index) {
  Value& value = item.value();
  value.expand_scalar();
  if (value.kind != Value::Kind::map || value.children.size() != 1) {
    item.complain("must be one layer, as 'relu' or 'linear: {units: 10}'; check the indentation of its options");
  }
  const std::string kind = value.children.front().key;
  Value kind_value = Value::empty(Value::Kind::scalar, value.where);
  kind_value.text = kind;
  const ReadLayer read = Setting(kind_value, "a layer's kind").choice(layer_kinds());

  const Setting options = item.at(kind);
  Layer layer{std::to_string(index), kind, value.where, read(options)};
  layer.key = item.path();
  if (const auto name = options.find("name")) {
    layer.name = name->text();
    if (!io::is_valid_tensor_name(layer.name)) name->complain("is not UTF-8; save the run file in that encoding");
  }
  if (const auto from = options.find("from")) layer.from = from->texts();
  if (options.value().children.empty()) value = kind_value;  // back to the short form
  return layer;
}

}  // namespace

void allow_options(const Setting& options, std::vector<std::string> keys) {
  keys.insert(keys.end(), {"name", "from"});
  options.allow(keys);
  if (const auto from = options.find("from"); from && from->one_or_more().size() > 1) {
    from->complain("lists several names, but this layer takes one; join them first with concat, add or multiply");
  }
}

void allow_join_options(const Setting& options, std::vector<std::string> keys) {
  keys.insert(keys.end(), {"name", "from"});
  options.allow(keys);
  if (const Setting from = options.at("from"); from.one_or_more().size() < 2) {
    from.complain("must list at least two fields or earlier layers, as in [a, b]");
  }
}

std::vector<Layer> read_layers(const Setting& list) {
  std::vector<Layer> layers;
  for (const Setting& item : list.items()) layers.push_back(read_layer(item, layers.size()));
  if (layers.empty()) list.complain("is empty; give at least one layer");
  return layers;
}

}  // namespace tutti
