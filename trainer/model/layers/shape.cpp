#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/ops/rearrange.h"
#include "runtime/ops/upsample.h"
#include "runtime/ops/window.h"
#include "trainer/model/layers/spatial.h"

namespace tutti {
namespace {

BuildLayer transpose(const Setting& options) {
  allow_options(options, {"axes"});
  return [axes = options.get("axes", "[1, 0]").integers(-kLargestCount)](ModelBuilder& model, TensorId x) {
    return ops::transpose(model.graph(), x, axes);
  };
}

BuildLayer reshape(const Setting& options) {
  allow_options(options, {"shape"});
  const Setting setting = options.at("shape");
  const Shape shape = setting.integers(-1);
  if (std::ranges::count(shape, 0) > 0 || std::ranges::count(shape, -1) > 1) {
    setting.complain("must be lengths of at least 1, and at most one -1 for what is left");
  }
  return [=](ModelBuilder& model, TensorId x) { return ops::reshape_samples(model.graph(), x, shape); };
}

BuildLayer upsample(const Setting& options) {
  using ops::Interpolation;
  struct Mode {
    Interpolation interpolation;
    std::size_t axes;  // 0 for any
  };
  allow_options(options, {"scale", "mode"});
  const Shape scale = options.at("scale").integers(1);
  const auto mode = options.get("mode", "nearest")
                        .choice<Mode>({{"nearest", {Interpolation::nearest, 0}},
                                       {"linear", {Interpolation::linear, 0}},
                                       {"bilinear", {Interpolation::linear, 2}},
                                       {"trilinear", {Interpolation::linear, 3}}});
  return [=](ModelBuilder& model, TensorId x) {
    const Shape& shape = model.graph().shape(x);
    if (mode.axes != 0 && mode.axes != ops::spatial_axes(shape)) {
      reject("its mode takes samples of shape [channels, {}] but gets {}; use mode linear, which fits any",
             ops::spatial_axis_names(mode.axes), to_string(axes_from(shape, 1)));
    }
    return ops::upsample(model.graph(), x, scale, mode.interpolation);
  };
}

}  // namespace

LayerKinds shape_layers() { return {{"transpose", transpose}, {"reshape", reshape}, {"upsample", upsample}}; }

}  // namespace tutti
