#include "runtime/cuda/bias.h"
#include "runtime/cuda/cudnn_convolution.h"

namespace tutti::cuda {
namespace {

// One spatial axis becomes an image of one row.
ConvolutionProblem with_two_axes_or_more(ConvolutionProblem problem) {
  if (problem.window.kernel.size() > 1) return problem;
  for (Shape* shape : {&problem.x, &problem.weight, &problem.y}) shape->insert(shape->begin() + 2, 1);
  ops::Window& window = problem.window;
  window = {{1, window.kernel[0]}, {1, window.stride[0]}, {0, window.padding[0]}, {1, window.dilation[0]}};
  return problem;
}

ConvolutionProblem problem_of(const ops::ConvolutionPass& op, const KernelRequest& request) {
  const auto problem = [&](Pass pass, const TensorType& x, const TensorType& weight, const TensorType& y) {
    return with_two_axes_or_more({pass, request.dtype(), x.shape, weight.shape, y.shape, op.window, op.groups});
  };
  if (request.node.as<ops::Convolution>() != nullptr) {
    return problem(Pass::forward, request.input(0), request.input(1), request.output(0));
  }
  if (request.node.as<ops::ConvolutionInputGradient>() != nullptr) {
    return problem(Pass::input_gradient, request.output(0), request.input(1), request.input(0));
  }
  return problem(Pass::weight_gradient, request.input(1), request.output(0), request.input(0));
}

// With no room for a trial the plan is about to be refused, and the heuristic will do.
std::optional<ConvolutionAlgorithm> choose_algorithm(Libraries& libraries, const CudnnConvolution& convolution,
                                                     const NodeTypes& types) {
  const std::optional<Trial> trial = make_trial(libraries.memory, types, usable_workspace(libraries));
  std::vector<ConvolutionAlgorithm> candidates;
  if (trial && !libraries.deterministic) candidates = convolution.candidates(&trial->operands);
  if (candidates.empty()) candidates = convolution.candidates(nullptr);
  for (const ConvolutionAlgorithm& candidate : candidates) {
    if (!trial || convolution.launch(candidate, trial->operands, types.node.accumulates[0]) == CUDNN_STATUS_SUCCESS) {
      return candidate;
    }
  }
  return std::nullopt;
}

// Null if cuDNN has no algorithm.
KernelPointer cudnn_kernel(Libraries& libraries, const ConvolutionProblem& problem, const NodeTypes& types) {
  if (!problem.fits_cudnn()) return nullptr;
  CudnnConvolution convolution(libraries, problem);
  const bool accumulate = types.node.accumulates[0];
  const Shape key = concatenate(problem.key(), {accumulate ? 1 : 0});
  auto& known = libraries.convolution_algorithms;
  if (!known.contains(key)) known.emplace(key, choose_algorithm(libraries, convolution, types));
  const std::optional<ConvolutionAlgorithm> choice = known.at(key);
  if (!choice) return nullptr;
  auto run = [convolution = std::move(convolution), algorithm = *choice, accumulate](const Operands& operands) {
    check(convolution.launch(algorithm, operands, accumulate), "run a convolution");
  };
  return make_kernel(std::move(run), with_room_to_align(choice->workspace_bytes));
}

}  // namespace

KernelPointer prepare_convolution(Libraries& libraries, const KernelRequest& request) {
  const auto* op = request.node.as<ops::ConvolutionPass>();
  if (op == nullptr) return nullptr;
  const ConvolutionProblem problem = problem_of(*op, request);
  KernelPointer kernel = cudnn_kernel(libraries, problem, request);
  if (!kernel) return as_slow_kernel(libraries, request, direct_convolution(request));
  if (const auto* forward = request.node.as<ops::Convolution>()) {
    return then_bias_and_relu(std::move(kernel), request, request.node.inputs[2] != kNoTensor, forward->relu);
  }
  if (problem.pass == Pass::weight_gradient) return then_bias_gradient(std::move(kernel), request);
  return kernel;
}

}  // namespace tutti::cuda
