// The ops of a model file that are the layer list's too.

#include <cstring>

#include "runtime/ops/batch_norm.h"
#include "runtime/ops/control.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/embedding.h"
#include "runtime/ops/group_norm.h"
#include "runtime/ops/layer_norm.h"
#include "runtime/ops/pooling.h"
#include "runtime/ops/recurrent.h"
#include "trainer/model/captured_graph.h"

namespace tutti {
namespace {

// Small enough that no product of them overflows.
Shape window_lengths(const io::FileNode& node, std::string_view key, std::int64_t least, std::size_t axes) {
  constexpr std::int64_t kLongest = std::int64_t{1} << 24;
  Shape lengths = node.integers(key, least);
  if (lengths.size() != axes || std::ranges::max(lengths) > kLongest) reject("its '{}' does not suit its input", key);
  return lengths;
}

ops::Window window_of(const io::FileNode& node, Shape kernel) {
  const std::size_t axes = kernel.size();
  return {std::move(kernel), window_lengths(node, "stride", 1, axes), window_lengths(node, "padding", 0, axes),
          window_lengths(node, "dilation", 1, axes)};
}

void require_shape(const ops::Strided& x, const Shape& shape) {
  if (x.shape != shape) reject("an input has the shape {}, not {}", to_string(x.shape), to_string(shape));
}

}  // namespace

// The ranks exchange their ids in messages of one size, so a short batch's are padded.
ops::Strided CapturedGraph::lookup(const Call& call) {
  const Strided& table = call.in[0];
  const std::int64_t count = element_count(call.in[1].shape);
  const Region region = graph_.tensor(table.tensor).place.region;
  if (table.shape.size() != 2 || count % rows_ != 0) reject("its table or its ids are of the wrong shape");
  const Shape shape = concatenate(call.in[1].shape, {table.shape[1]});
  if (region != Region::tables) {
    return builder_.reshape(builder_.gather(table, builder_.reshape(call.in[1], {count, 1}), 0), shape);
  }
  if (table.access != builder_.whole(table.tensor).access || table.shape != graph_.shape(table.tensor)) {
    reject("it takes only part of a sparse table");
  }
  // The kernels trust their ids, so any that is out of range is replaced, and its row by NaN.
  const Strided ids = builder_.reshape(call.in[1], {rows_, count / rows_});
  const auto is_valid = [end = static_cast<double>(table.shape[0])](ops::ExpressionBuilder& terms, ops::Term id) {
    return ops::call(math::Function::less_equal, terms.constant(0), id) *
           ops::call(math::Function::less, id, terms.constant(end));
  };
  const Strided safe = builder_.map(ids.shape, {ids}, DType::i32, [&](ops::ExpressionBuilder& terms, const auto& x) {
    return where(is_valid(terms, x[0]), x[0], terms.constant(0));
  });
  const Strided valid =
      builder_.map(ids.shape, {ids}, DType::u8, [&](auto& terms, const auto& x) { return is_valid(terms, x[0]); });
  const std::int64_t room = std::max(rows_, options_.batch.largest_local());
  const TensorId padded = builder_.dense(builder_.pad(safe, {room, ids.shape[1]}, {0, 0}), DType::i32);
  Strided rows = builder_.whole(
      ops::embedding(graph_, padded, table.tensor, options_.control, {call.node.integer("padding", -1), true}));
  rows.shape[0] = rows_;
  if (rows_ == 1) rows.access.strides[0] = 0;
  return builder_.reshape(builder_.apply(math::Function::where, rows.shape,
                                         {valid.with_new_axis(2), rows, builder_.full({}, NAN, wide_)}, wide_),
                          shape);
}

ops::Strided CapturedGraph::convolution(const Call& call) {
  const DType dtype = options_.precision;
  const std::size_t axes = ops::spatial_axes(call.in[0].shape);
  const Shape& filters = call.in[1].shape;
  if (filters.size() != axes + 2) reject("its weight has the shape {}", to_string(filters));
  const ops::Window window = window_of(call.node, axes_from(filters, 2));
  const std::int64_t groups = call.node.integer("groups", 1);
  const bool is_transposed = call.node.flag("transposed");
  const std::int64_t channels = is_transposed ? element_count({filters[1], groups}) : filters[0];
  const TensorId x = builder_.dense(call.in[0], dtype, Layout::channels_last);
  const auto weight_type = is_transposed ? ops::transposed_convolution_weight_type : ops::convolution_weight_type;
  require_shape(call.in[1], weight_type(graph_.type(x), channels, window, groups).shape);
  const TensorId weight = builder_.dense(call.in[1], dtype, Layout::channels_last);
  if (call.in.size() > 2) require_shape(call.in[2], {channels});
  const TensorId bias = call.in.size() > 2 ? builder_.dense(call.in[2], dtype) : kNoTensor;
  if (!is_transposed) return builder_.whole(ops::convolution(graph_, x, weight, bias, window, groups));

  const Shape extra = window_lengths(call.node, "output_padding", 0, axes);
  return builder_.whole(ops::transposed_convolution(graph_, x, weight, bias, window, extra, groups));
}

ops::Strided CapturedGraph::pool(const Call& call) {
  const Strided& x = call.in[0];
  const ops::Window window = window_of(call.node, window_lengths(call.node, "kernel", 1, ops::spatial_axes(x.shape)));
  const TensorId image = builder_.dense(x, result_dtype(call, true), Layout::channels_last);
  if (call.node.kind != io::ValueKind::real) reject("it takes only floats");
  return builder_.whole(
      ops::pool(graph_, image, call.node.op == "max_pool" ? ops::PoolKind::max : ops::PoolKind::average, window));
}

ops::Strided CapturedGraph::norm(const Call& call) {
  const Strided& input = call.in[0];
  const bool is_layer_norm = call.node.op == "layer_norm";
  if (input.shape.size() < (is_layer_norm ? 1 : 2)) reject("its input has too few axes");
  const Shape channels{is_layer_norm ? input.shape.back() : input.shape[1]};
  const auto per_channel = [&](const Strided& values) {
    require_shape(values, channels);
    return builder_.dense(values, wide_);
  };
  const TensorId weight = per_channel(call.in[1]);
  const TensorId bias = per_channel(call.in[2]);
  const DType dtype = is_half(builder_.dtype(input)) ? options_.precision : wide_;
  const double eps = call.node.real("eps");
  if (is_layer_norm) {
    // The rows may lie in any order.
    ops::AxisOrder order = input.order();
    std::erase(order, input.shape.size() - 1);
    order.push_back(input.shape.size() - 1);
    const TensorId rows = builder_.dense(input, order, {input.permuted(order).shape, dtype});
    return ops::StridedBuilder::over(ops::layer_norm(graph_, rows, weight, bias, eps), input.shape, order);
  }
  const TensorId x = builder_.dense(input, dtype, Layout::channels_last);
  if (call.node.op == "group_norm") {
    return builder_.whole(ops::group_norm(graph_, x, weight, bias, {call.node.integer("groups", 1), eps}));
  }
  const auto statistic = [&](std::string_view key) {
    const StateTensor& tensor = declared(call.node.text(key));
    if (!options_.training || tensor.place.region != Region::statistics || tensor.type.shape != channels) {
      reject("'{}' is no statistic of its channels", tensor.name);
    }
    return tensor_of(tensor);
  };
  if (options_.is_new_run && options_.batch.smallest_local <= 1 && element_count(input.shape) == rows_ * channels[0]) {
    reject("a rank would have only one value for each channel, from which nothing can be learnt");
  }
  ops::BatchNorm op;
  op.eps = eps;
  op.momentum = call.node.real("momentum");
  // All of the first axis is real, whether or not it counts samples.
  const ops::StepControl all{.samples = input.shape[0]};
  const std::span bytes = std::as_bytes(std::span(&all, 1));
  const Strided control = constant(std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end()),
                                   ops::StepControl::type().shape, DType::u8);
  return builder_.whole(
      ops::batch_norm(graph_, x, {weight, bias, statistic("mean"), statistic("variance")}, control.tensor, op));
}

ops::Strided CapturedGraph::recurrent(const Call& call) {
  const std::string& name = call.node.text("cell");
  const Strided& x = call.in[0];
  if ((name != "lstm" && name != "gru") || call.in.size() % 4 != 1 || x.shape.size() != 3 || call.in[2].shape.empty()) {
    reject("its cell or its inputs are of the wrong kind");
  }
  const math::CellKind cell = name == "lstm" ? math::CellKind::lstm : math::CellKind::gru;
  const std::int64_t units = call.in[2].shape.back();
  const std::int64_t gates = math::gate_count(cell) * units;
  const auto take = [&](std::size_t index, const Shape& shape) {
    require_shape(call.in[index], shape);
    return builder_.dense(call.in[index], options_.precision);
  };
  std::vector<ops::RecurrentWeights> directions;
  for (std::size_t first = 1; first < call.in.size(); first += 4) {
    directions.push_back({take(first, {gates, x.shape[2]}), take(first + 1, {gates, units}), take(first + 2, {gates}),
                          take(first + 3, {gates})});
  }
  return builder_.whole(ops::recurrent(graph_, take(0, x.shape), kNoTensor, cell, directions, options_.training));
}

}  // namespace tutti
