#include "runtime/ops/collectives.h"

#include <cstring>

#include "runtime/comm/route.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

template <class T>
KernelPointer weigh_replica(const ops::WeighReplica& /*op*/, const KernelRequest& request) {
  return make_kernel([count = request.output(0).count()](const Operands& operands) {
    const auto weight = T(operands.in<ops::StepControl>(0)->replica_weight);
    for_each_value(count, [x = operands.out<T>(0), weight](std::int64_t i) { x[i] = weight == 0 ? 0 : x[i] * weight; });
  });
}

template <class OpType>
KernelPointer in_place(const OpType& op, const KernelRequest& request) {
  const Transfer whole = transfer_of(request.graph, request.node);
  Transport* background = op.in_background ? request.communicator.transport() : nullptr;
  return make_kernel([=, communicator = &request.communicator,
                      row = element_count(axes_from(request.output(0).shape, 1))](const Operands& operands) {
    Transfer transfer = whole;
    transfer.values = operands.outputs[0];
    if (!operands.inputs.empty()) transfer.count = *operands.in<std::int32_t>(0) * row;
    if (background != nullptr) return background->start(transfer);
    combine(*communicator, transfer);
  });
}

template <class OpType>
void add_in_place(KernelTable& table) {
  table.add<OpType>(in_place<OpType>, in_place<OpType>);
}

KernelPointer all_gather(const ops::AllGather& /*op*/, const KernelRequest& request) {
  const Transfer whole = transfer_of(request.graph, request.node);
  return make_kernel(
      [whole, communicator = &request.communicator, bytes = request.input(0).bytes()](const Operands& operands) {
        Transfer transfer = whole;
        transfer.values = operands.outputs[0];
        std::memcpy(transfer.values + communicator->place().rank * bytes, operands.inputs[0], bytes);
        combine(*communicator, transfer);
      });
}

KernelPointer barrier(const ops::Barrier& /*op*/, const KernelRequest& request) {
  return make_kernel([communicator = &request.communicator](const Operands&) { communicator->barrier(); });
}

}  // namespace

void add_collective_kernels(KernelTable& table) {
  table.add<ops::WeighReplica>(weigh_replica<float>, weigh_replica<double>);
  add_in_place<ops::AllReduce>(table);
  add_in_place<ops::ReduceScatter>(table);
  add_in_place<ops::GatherParts>(table);
  table.add<ops::AllGather>(all_gather, all_gather);
  table.add<ops::Barrier>(barrier, barrier);
}

}  // namespace tutti::cpu
