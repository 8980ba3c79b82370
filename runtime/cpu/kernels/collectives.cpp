#include "runtime/ops/collectives.h"

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

template <class T>
KernelPointer all_reduce(const ops::AllReduce& /*op*/, const KernelRequest& request) {
  return make_kernel([communicator = &request.communicator, count = request.output(0).count(),
                      dtype = request.dtype()](const Operands& operands) {
    T* x = operands.out<T>(0);
    if (const auto* control = operands.in<ops::StepControl>(0)) {
      for_each_value(count, [x, weight = T(control->replica_weight)](std::int64_t i) { x[i] *= weight; });
    }
    communicator->sum(x, count, dtype);
  });
}

KernelPointer barrier(const ops::Barrier& /*op*/, const KernelRequest& request) {
  return make_kernel([communicator = &request.communicator](const Operands&) { communicator->barrier(); });
}

}  // namespace

void add_collective_kernels(KernelTable& table) {
  table.add<ops::AllReduce>(all_reduce<float>, all_reduce<double>);
  table.add<ops::Barrier>(barrier, barrier);
}

}  // namespace tutti::cpu
