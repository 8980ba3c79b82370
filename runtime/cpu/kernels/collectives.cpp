#include "runtime/ops/collectives.h"

#include <cstring>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

template <class T>
KernelPointer weigh_replica(const ops::WeighReplica& /*op*/, const KernelRequest& request) {
  return make_kernel([count = request.output(0).count()](const Operands& operands) {
    const auto weight = T(operands.in<ops::StepControl>(0)->replica_weight);
    for_each_value(count, [x = operands.out<T>(0), weight](std::int64_t i) { x[i] *= weight; });
  });
}

KernelPointer all_reduce(const ops::AllReduce& /*op*/, const KernelRequest& request) {
  return make_kernel([communicator = &request.communicator, count = request.output(0).count(), dtype = request.dtype(),
                      row = element_count(axes_from(request.output(0).shape, 1))](const Operands& operands) {
    communicator->sum(operands.outputs[0], operands.inputs.empty() ? count : *operands.in<std::int32_t>(0) * row,
                      dtype);
  });
}

KernelPointer all_gather(const ops::AllGather& /*op*/, const KernelRequest& request) {
  return make_kernel(
      [communicator = &request.communicator, bytes = request.input(0).bytes()](const Operands& operands) {
        std::memcpy(operands.outputs[0] + communicator->place().rank * bytes, operands.inputs[0], bytes);
        communicator->gather(operands.outputs[0], bytes);
      });
}

KernelPointer barrier(const ops::Barrier& /*op*/, const KernelRequest& request) {
  return make_kernel([communicator = &request.communicator](const Operands&) { communicator->barrier(); });
}

}  // namespace

void add_collective_kernels(KernelTable& table) {
  table.add<ops::WeighReplica>(weigh_replica<float>, weigh_replica<double>);
  table.add<ops::AllReduce>(all_reduce, all_reduce);
  table.add<ops::AllGather>(all_gather, all_gather);
  table.add<ops::Barrier>(barrier, barrier);
}

}  // namespace tutti::cpu
