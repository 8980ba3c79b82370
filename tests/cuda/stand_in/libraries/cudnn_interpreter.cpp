#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "runtime/math/bfloat16.h"
#include "tests/cuda/stand_in/libraries/cudnn_backend.h"

namespace tutti::stand_in {
namespace {

using Index = std::array<std::int64_t, 4>;

// An axis of length 1 is broadcast.
struct Array {
  Index sizes{}, strides{};
  std::vector<double> values;

  explicit Array(const Descriptor& tensor) {
    std::ranges::copy(tensor.list<std::int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS), sizes.begin());
    std::ranges::copy(tensor.list<std::int64_t>(CUDNN_ATTR_TENSOR_STRIDES), strides.begin());
    values.resize(sizes[0] * sizes[1] * sizes[2] * sizes[3]);
  }

  [[nodiscard]] std::int64_t position(const Index& at) const {
    std::int64_t position = 0;
    for (int axis = 0; axis < 4; ++axis) position = position * sizes[axis] + (sizes[axis] == 1 ? 0 : at[axis]);
    return position;
  }
  [[nodiscard]] double at(const Index& at) const { return values[position(at)]; }
  [[nodiscard]] std::int64_t offset(const Index& at) const {
    return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
  }

  // body(index, value)
  template <class Body>
  void for_each(Body body) {
    Index at{};
    for (double& value : values) {
      body(at, value);
      for (int axis = 3; axis >= 0 && ++at[axis] == sizes[axis]; --axis) at[axis] = 0;
    }
  }
};

double pointwise(cudnnPointwiseMode_t mode, double x, double b, double t) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD:
      return x + b;
    case CUDNN_POINTWISE_SUB:
      return x - b;
    case CUDNN_POINTWISE_MUL:
      return x * b;
    case CUDNN_POINTWISE_DIV:
      return x / b;
    case CUDNN_POINTWISE_EXP:
      return std::exp(x);
    case CUDNN_POINTWISE_LOG:
      return std::log(x);
    case CUDNN_POINTWISE_CMP_GE:
      return x >= b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT:
      return t != 0 ? x : b;
    default:
      require(mode == CUDNN_POINTWISE_IDENTITY, "a pointwise mode is one that the stand-in knows");
      return x;
  }
}

class Interpreter {
 public:
  Interpreter(const std::map<std::int64_t, void*>& addresses, double error_factor)
      : addresses_(addresses), error_factor_(error_factor) {}

  void run(const Descriptor& operation) {
    if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
      multiply(operation);
    } else if (operation.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
      reduce(operation);
    } else if (operation.type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) {
      transpose(operation);
    } else {
      map(operation);
    }
  }

 private:
  static std::int64_t id_of(const Descriptor& tensor) { return tensor.get<std::int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID); }
  static bool is(const Descriptor& tensor, cudnnBackendAttributeName_t name) { return tensor.get<char>(name) != 0; }
  static bool is_bf16(const Descriptor& tensor) {
    return tensor.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16;
  }

  // body(value, stored value)
  template <class Body>
  void with_memory(const Descriptor& tensor, Array& array, Body body) const {
    require(!is(tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL) && addresses_.contains(id_of(tensor)),
            "a tensor that is read has been computed, or has an address");
    void* address = addresses_.at(id_of(tensor));
    math::with_stored_float_type(is_bf16(tensor) ? DType::bf16 : DType::f32, [&]<class T>(T) {
      const Index& sizes = array.sizes;
      const std::size_t bytes =
          sizeof(T) * (array.offset({sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1}) + 1);
      const auto alignment = tensor.get<std::int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
      const bool is_aligned = reinterpret_cast<std::intptr_t>(address) % alignment == 0;
      require(is(tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE) ? !is_device_memory(address, bytes)
                                                        : is_device_memory(address, bytes) && is_aligned,
              "a tensor lies on the host if it is passed by value, and else aligned in device memory");
      array.for_each([&](const Index& at, double& value) { body(value, static_cast<T*>(address)[array.offset(at)]); });
    });
  }

  Array& read(const Descriptor& tensor) {
    const auto [entry, is_new] = arrays_.try_emplace(id_of(tensor), tensor);
    if (is_new) with_memory(tensor, entry->second, [](double& value, auto stored) { value = stored; });
    return entry->second;
  }

  template <class Value>
  void write(const Descriptor& tensor, Value value_at) {
    const auto [entry, is_new] = arrays_.try_emplace(id_of(tensor), tensor);
    require(is_new, "a tensor is written once, before it is read");
    entry->second.for_each([&, narrow = is_bf16(tensor)](const Index& at, double& value) {
      const auto exact = static_cast<float>(value_at(at));
      value = narrow ? static_cast<float>(math::BFloat16(exact)) : exact;
    });
    if (is(tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL)) return;
    with_memory(tensor, entry->second,
                [&]<class T>(double value, T& stored) { stored = T(static_cast<float>(value * error_factor_)); });
  }

  void multiply(const Descriptor& operation) {
    const Array& a = read(operation.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
    const Array& b = read(operation.part(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
    require(a.sizes[3] == b.sizes[2], "the factors of a product have one depth");
    write(operation.part(CUDNN_ATTR_OPERATION_MATMUL_CDESC), [&](const Index& at) {
      double sum = 0;
      for (std::int64_t k = 0; k < a.sizes[3]; ++k)
        sum += a.at({at[0], at[1], at[2], k}) * b.at({at[0], at[1], k, at[3]});
      return sum;
    });
  }

  void reduce(const Descriptor& operation) {
    const auto how =
        operation.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC).get<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    const bool adds = how == CUDNN_REDUCE_TENSOR_ADD;
    require(adds || how == CUDNN_REDUCE_TENSOR_MAX, "a reduction is one that the stand-in knows");
    const Descriptor& y = operation.part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    Array results(y);
    std::ranges::fill(results.values, adds ? 0 : -std::numeric_limits<double>::infinity());
    read(operation.part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC)).for_each([&](const Index& at, double value) {
      double& result = results.values[results.position(at)];
      result = adds ? result + value : std::max(result, value);
    });
    write(y, [&](const Index& at) { return results.at(at); });
  }

  // A reshape views the same memory through other strides.
  void transpose(const Descriptor& operation) {
    const Array& x = read(operation.part(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
    const Descriptor& y = operation.part(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    const auto swapped = [](const Index& at) { return Index{at[0], at[1], at[3], at[2]}; };
    const Array view(y);
    require(view.sizes == swapped(x.sizes) && view.strides == swapped(x.strides), "a reshape swaps the last two axes");
    write(y, [&](const Index& at) { return x.at(swapped(at)); });
  }

  void map(const Descriptor& operation) {
    const Descriptor& setting = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const Descriptor& y = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    const auto mode = setting.get<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    if (mode == CUDNN_POINTWISE_GEN_INDEX) {
      write(y, [axis = setting.get<std::int64_t>(CUDNN_ATTR_POINTWISE_AXIS)](const Index& at) { return at.at(axis); });
      return;
    }
    const Array& x = read(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
    const auto optional = [&](auto name) {
      return operation.attributes.contains(name) ? &read(operation.part(name)) : &x;
    };
    const Array* b = optional(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    const Array* t = optional(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    write(y, [&](const Index& at) { return pointwise(mode, x.at(at), b->at(at), t->at(at)); });
  }

  const std::map<std::int64_t, void*>& addresses_;
  double error_factor_;
  std::map<std::int64_t, Array> arrays_;
};

}  // namespace

void interpret(const Descriptor& graph, const std::map<std::int64_t, void*>& addresses, double error_factor) {
  Interpreter interpreter(addresses, error_factor);
  for (const Descriptor* operation : graph.list<Descriptor*>(CUDNN_ATTR_OPERATIONGRAPH_OPS))
    interpreter.run(*operation);
}

}  // namespace tutti::stand_in
