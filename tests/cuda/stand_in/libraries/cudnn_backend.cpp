#include "tests/cuda/stand_in/libraries/cudnn_backend.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

// The real library checks tensors and operations, which needs no GPU. From the finished graph on, all is made up.
//
//   TUTTI_STAND_IN_ENGINES=N       how many of kEngines the heuristic offers
//   TUTTI_STAND_IN_NEEDS_ZEROS=1   the engines are right only if their workspace starts as zeros
//
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

#define REAL(function) reinterpret_cast<decltype(&(function))>(real_function(#function))

namespace tutti::stand_in {
namespace {

struct Engine {
  bool compiles;
  bool runs;
  double error_factor;
};

// Best first. All but the last are there to be passed over.
constexpr std::array kEngines{Engine{false, false, 1}, Engine{true, false, 1}, Engine{true, true, 1.1},
                              Engine{true, true, 1}};
constexpr std::int64_t kWorkspaceBytes = 1 << 20;

void* real_function(const char* name) {
  static void* const kLibrary = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD);
  void* function = kLibrary == nullptr ? nullptr : dlsym(kLibrary, name);
  require(function != nullptr, "the real cuDNN is loaded");
  return function;
}

void accept(cudnnStatus_t status) { require(status == CUDNN_STATUS_SUCCESS, "cuDNN accepts the descriptors"); }

bool needs_gpu(cudnnBackendDescriptorType_t type) {
  return type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR || type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR ||
         type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR || type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
}

std::size_t bytes_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  const bool is_pointer =
      type == CUDNN_TYPE_BACKEND_DESCRIPTOR || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  return is_pointer || type == CUDNN_TYPE_INT64 ? sizeof(std::int64_t) : sizeof(int);
}

Descriptor& own(cudnnBackendDescriptor_t descriptor) { return *static_cast<Descriptor*>(descriptor); }

const Engine& engine_of(const Descriptor& plan) {
  return kEngines.at(
      plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).get<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
}

}  // namespace
}  // namespace tutti::stand_in

using namespace tutti::stand_in;

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* result) {
  auto* descriptor = new Descriptor{type, nullptr, {}};
  *result = descriptor;
  if (!needs_gpu(type)) accept(REAL(cudnnBackendCreateDescriptor)(type, &descriptor->real));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  if (own(descriptor).real != nullptr) accept(REAL(cudnnBackendDestroyDescriptor)(own(descriptor).real));
  delete &own(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t target, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  Descriptor& descriptor = own(target);
  require(!descriptor.is_finished, "a finished descriptor does not change");
  const auto* bytes = static_cast<const std::byte*>(values);
  descriptor.attributes[name].assign(bytes, bytes + count * bytes_of(type));
  std::vector<cudnnBackendDescriptor_t> twins;
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (const Descriptor* part : descriptor.list<Descriptor*>(name)) {
      require(part->is_finished, "a descriptor is made of finished ones");
      twins.push_back(part->real);
    }
    values = static_cast<const void*>(twins.data());
  }
  if (descriptor.real != nullptr) accept(REAL(cudnnBackendSetAttribute)(descriptor.real, name, type, count, values));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t target) {
  Descriptor& descriptor = own(target);
  if (descriptor.real != nullptr) accept(REAL(cudnnBackendFinalize)(descriptor.real));
  if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
      (waits_for_gpu() || !engine_of(descriptor).compiles)) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  descriptor.is_finished = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t source, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t wanted, int64_t* count, void* values) {
  require(own(source).is_finished, "only a finished descriptor is read");
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<std::int64_t*>(values) = kWorkspaceBytes;
    return CUDNN_STATUS_SUCCESS;
  }
  require(name == CUDNN_ATTR_ENGINEHEUR_RESULTS, "an attribute is one that the stand-in knows");
  const std::int64_t offered = setting("TUTTI_STAND_IN_ENGINES", static_cast<int>(kEngines.size()));
  *count = wanted == 0 ? offered : std::min(wanted, offered);
  for (std::int64_t index = 0; index < std::min(wanted, offered); ++index) {
    Descriptor& engine = own(static_cast<cudnnBackendDescriptor_t*>(values)[index]);
    engine.attributes = own(source).attributes;
    cudnnBackendSetAttribute(&engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index);
    engine.is_finished = true;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  require(own(plan).is_finished && own(pack).is_finished, "a plan and its addresses are finished before it runs");
  const Engine& engine = engine_of(own(plan));
  if (!engine.runs) return CUDNN_STATUS_EXECUTION_FAILED;
  const auto ids = own(pack).list<std::int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = own(pack).list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::map<std::int64_t, void*> addresses;
  for (std::size_t i = 0; i < ids.size(); ++i) addresses[ids[i]] = pointers.at(i);
  const Descriptor* graph =
      &own(plan).part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  cudaStream_t stream = nullptr;
  cudnnGetStream(handle, &stream);
  require(stream != nullptr, "cuDNN is given a stream");
  const bool needs_zeros = setting("TUTTI_STAND_IN_NEEDS_ZEROS", 0) != 0;
  stream->enqueue([=, workspace = own(pack).get<char*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
    const bool is_misled = needs_zeros && workspace[0] != 0;
    use_workspace(workspace, kWorkspaceBytes);
    interpret(*graph, addresses, is_misled ? 2 : engine.error_factor);
  });
  return CUDNN_STATUS_SUCCESS;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
