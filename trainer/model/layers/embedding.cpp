#include "runtime/ops/embedding.h"

#include "runtime/base/error.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/sequence.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

BuildLayer embedding(const Setting& options) {
  allow_options(options, {"rows", "width", "sparse", "padding_id", "mask", "init_std"});
  const Shape shape{options.at("rows").integer(1), options.at("width").integer(1)};
  ops::Lookup lookup{.sparse = options.get("sparse", "false").boolean()};
  if (const auto padding = options.find("padding_id")) {
    lookup.padding_id = (padding->integer(-shape[0], shape[0] - 1) + shape[0]) % shape[0];
  }
  const Setting mask = options.get("mask", "false");
  if (mask.boolean() && lookup.padding_id == ops::kNoRow) mask.complain("needs a padding_id");
  const Initial initial{.deviation = options.get("init_std", "1").number(kNotNegative), .zero_row = lookup.padding_id};

  return [=, masks = mask.boolean()](ModelBuilder& model, TensorId x) {
    Graph& graph = model.graph();
    const TensorId ids = model.ids(x, shape[0]);
    if (masks) {
      if (graph.shape(ids).size() != 2) reject("mask needs samples that are one sequence of ids; remove it");
      model.mask_steps(ops::find_padding(graph, ids, static_cast<double>(lookup.padding_id)));
    }
    const TensorId table = model.table(shape, initial, lookup.sparse);
    return ops::cast(graph, ops::embedding(graph, ids, table, model.control(), lookup), model.precision());
  };
}

BuildLayer mask_padding(const Setting& options) {
  allow_options(options, {"value"});
  return [value = options.get("value", "0").number(kAnyNumber)](ModelBuilder& model, TensorId x) {
    if (model.step_mask(x) != kNoTensor) reject("an earlier layer has set the padding mask; remove one of the two");
    model.mask_steps(ops::find_padding(model.graph(), x, value));
    return x;
  };
}

BuildLayer mean_over_time(const Setting& options) {
  allow_options(options, {});
  return [](ModelBuilder& model, TensorId x) {
    const TensorId mask = model.step_mask(x);
    model.end_mask();
    return ops::mean_over_time(model.graph(), x, mask);
  };
}

}  // namespace

LayerKinds embedding_layers() {
  return {{"embedding", embedding}, {"mask_padding", mask_padding}, {"mean_over_time", mean_over_time}};
}

}  // namespace tutti
