#include "runtime/ops/collectives.h"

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
  return make_kernel([communicator = &request.communicator, count = request.output(0).count(), dtype = request.dtype()](
                         const Operands& operands) { communicator->sum(operands.outputs[0], count, dtype); });
}

KernelPointer barrier(const ops::Barrier& /*op*/, const KernelRequest& request) {
  return make_kernel([communicator = &request.communicator](const Operands&) { communicator->barrier(); });
}

}  // namespace

void add_collective_kernels(KernelTable& table) {
  table.add<ops::WeighReplica>(weigh_replica<float>, weigh_replica<double>);
  table.add<ops::AllReduce>(all_reduce, all_reduce);
  table.add<ops::Barrier>(barrier, barrier);
}

}  // namespace tutti::cpu
