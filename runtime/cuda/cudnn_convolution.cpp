#include "runtime/cuda/cudnn_convolution.h"

#include <algorithm>
#include <limits>

namespace tutti::cuda {
namespace {

constexpr const char* kDescribe = "describe a convolution";
constexpr int kMostResults = 32;  // above any pass's algorithms times math types

std::vector<int> narrowed(const Shape& shape) { return {shape.begin(), shape.end()}; }

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::bf16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::f64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

// cuDNN's default lets fp32 run as TF32.
cudnnMathType_t math_type(DType dtype, bool tf32) {
  if (dtype == DType::bf16) return CUDNN_TENSOR_OP_MATH;
  return dtype == DType::f32 && !tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

// A pass's functions, which all have the form (first, second, window, result).
template <class Timing, auto Guess, auto Time, auto WorkspaceSize, auto Run, std::size_t FirstInput>
struct Calls {
  using Result = Timing;
  using Id = decltype(Timing::algo);
  static constexpr auto kGuess = Guess;
  static constexpr auto kTime = Time;
  static constexpr auto kWorkspaceSize = WorkspaceSize;
  static constexpr auto kRun = Run;

  static const void* first(const Operands& operands) { return operands.inputs[FirstInput]; }
  static const void* second(const Operands& operands) { return operands.inputs[1 - FirstInput]; }
};

using ForwardCalls =
    Calls<cudnnConvolutionFwdAlgoPerf_t, cudnnGetConvolutionForwardAlgorithm_v7, cudnnFindConvolutionForwardAlgorithmEx,
          cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward, 0>;
using InputGradientCalls = Calls<cudnnConvolutionBwdDataAlgoPerf_t, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                 cudnnFindConvolutionBackwardDataAlgorithmEx,
                                 cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData, 1>;
using WeightGradientCalls = Calls<cudnnConvolutionBwdFilterAlgoPerf_t, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                  cudnnFindConvolutionBackwardFilterAlgorithmEx,
                                  cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter, 1>;

}  // namespace

Shape ConvolutionProblem::key() const {
  Shape all{static_cast<std::int64_t>(pass), static_cast<std::int64_t>(dtype), groups};
  for (const Shape* part : {&x, &weight, &window.stride, &window.padding, &window.dilation}) {
    all = concatenate(std::move(all), *part);
  }
  return all;
}

bool ConvolutionProblem::fits_cudnn() const {
  const Shape sizes = concatenate(key(), {element_count(x), element_count(weight), element_count(y)});
  return std::ranges::max(sizes) <= std::numeric_limits<int>::max();
}

CudnnConvolution::CudnnConvolution(const Libraries& libraries, const ConvolutionProblem& problem)
    : libraries_(libraries),
      pass_(problem.pass),
      dtype_(problem.dtype),
      math_(math_type(dtype_, libraries.tf32)),
      x_(create_handle<TensorDescriptor>(kDescribe, cudnnCreateTensorDescriptor)),
      y_(create_handle<TensorDescriptor>(kDescribe, cudnnCreateTensorDescriptor)),
      weight_(create_handle<FilterDescriptor>(kDescribe, cudnnCreateFilterDescriptor)),
      window_(create_handle<WindowDescriptor>(kDescribe, cudnnCreateConvolutionDescriptor)) {
  const auto axes = static_cast<int>(problem.x.size());
  const cudnnDataType_t type = data_type(dtype_);
  const ops::Window& window = problem.window;
  check(cudnnSetTensorNdDescriptorEx(x_.get(), CUDNN_TENSOR_NHWC, type, axes, narrowed(problem.x).data()), kDescribe);
  check(cudnnSetTensorNdDescriptorEx(y_.get(), CUDNN_TENSOR_NHWC, type, axes, narrowed(problem.y).data()), kDescribe);
  check(cudnnSetFilterNdDescriptor(weight_.get(), type, CUDNN_TENSOR_NHWC, axes, narrowed(problem.weight).data()),
        kDescribe);
  check(cudnnSetConvolutionNdDescriptor(window_.get(), axes - 2, narrowed(window.padding).data(),
                                        narrowed(window.stride).data(), narrowed(window.dilation).data(),
                                        CUDNN_CROSS_CORRELATION, data_type(master_dtype(dtype_))),
        kDescribe);
  check(cudnnSetConvolutionGroupCount(window_.get(), static_cast<int>(problem.groups)), kDescribe);
  check(cudnnSetConvolutionMathType(window_.get(), math_), kDescribe);
}

template <class Body>
auto CudnnConvolution::with_calls(Body body) const {
  if (pass_ == Pass::forward) return body(ForwardCalls{}, x_.get(), weight_.get(), y_.get());
  if (pass_ == Pass::input_gradient) return body(InputGradientCalls{}, weight_.get(), y_.get(), x_.get());
  return body(WeightGradientCalls{}, x_.get(), y_.get(), weight_.get());
}

std::vector<ConvolutionAlgorithm> CudnnConvolution::candidates(const Operands* trial) const {
  return with_calls([&]<class Call>(Call, auto first, auto second, auto result) {
    cudnnHandle_t dnn = libraries_.dnn.get();
    const std::size_t allowance = usable_workspace(libraries_);
    std::vector<typename Call::Result> found(kMostResults);
    int count = 0;
    const cudnnStatus_t status =
        trial == nullptr
            ? Call::kGuess(dnn, first, second, window_.get(), result, kMostResults, &count, found.data())
            : Call::kTime(dnn, first, Call::first(*trial), second, Call::second(*trial), window_.get(), result,
                          trial->outputs[0], kMostResults, &count, found.data(), aligned_workspace(*trial), allowance);
    found.resize(status == CUDNN_STATUS_SUCCESS ? count : 0);

    // cuDNN also ranks each algorithm under its default math. Those come last, and still run under Tutti's.
    std::stable_partition(found.begin(), found.end(), [&](const auto& entry) { return entry.mathType == math_; });
    check(cudnnSetConvolutionMathType(window_.get(), math_), kDescribe);

    std::vector<ConvolutionAlgorithm> usable;
    for (const auto& entry : found) {
      if (entry.status != CUDNN_STATUS_SUCCESS) continue;
      if (libraries_.deterministic && entry.determinism != CUDNN_DETERMINISTIC) continue;
      std::size_t bytes = 0;
      if (Call::kWorkspaceSize(dnn, first, second, window_.get(), result, entry.algo, &bytes) == CUDNN_STATUS_SUCCESS &&
          bytes <= allowance) {
        usable.push_back({entry.algo, bytes});
      }
    }
    return usable;
  });
}

cudnnStatus_t CudnnConvolution::launch(const ConvolutionAlgorithm& algorithm, const Operands& operands,
                                       bool accumulate) const {
  return with_calls([&]<class Call>(Call, auto first, auto second, auto result) {
    return Call::kRun(libraries_.dnn.get(), scale_factor(dtype_, true), first, Call::first(operands), second,
                      Call::second(operands), window_.get(), typename Call::Id(algorithm.id),
                      aligned_workspace(operands), algorithm.workspace_bytes, scale_factor(dtype_, accumulate), result,
                      operands.outputs[0]);
  });
}

}  // namespace tutti::cuda
