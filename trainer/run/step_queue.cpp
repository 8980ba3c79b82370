#include "trainer/run/step_queue.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tutti {
namespace {

std::size_t slot_count(DeviceTraits traits) { return 1 + (traits.is_host ? 1 : Exchange::kMostStepsInFlight); }

// Idle, ETL, and reading the totals.
constexpr std::size_t kOwnMarks = 3;

}  // namespace

StepQueue::StepQueue(Replica& replica, Device& device, const Transport* transport)
    : replica_(replica), device_(device), transport_(transport), uploaded_(device.make_event()) {
  const Exchange& exchange = replica.exchange();
  while (slots_.size() < slot_count(device.traits())) {
    slots_.push_back({Timeline(device, replica.most_marks() + kOwnMarks),
                      device.traits().is_host ? nullptr : device.allocate(exchange.inbound_bytes()),
                      device.allocate_pinned(sizeof(ops::StepControl) + exchange.outbound_bytes()),
                      {},
                      {}});
  }
  restart_clock();
}

// Steps in flight still use the slots' memory.
StepQueue::~StepQueue() {
  try {
    while (!empty()) finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device has failed, and that is being reported
  }
}

void StepQueue::restart_clock() {
  Timeline& previous = slots_[(submitted_ - 1) % slots_.size()].timeline;
  previous.clear();
  previous.mark(Phase::idle);
}

void StepQueue::submit(Stage stage, const ops::StepControl& control, const io::Batch& batch, HostWaits waits) {
  const Exchange& exchange = replica_.exchange();
  Slot& slot = slots_[submitted_ % slots_.size()];
  slot.waits = waits;
  slot.timeline.clear();
  slot.timeline.mark(Phase::idle);
  send_batch(slot, control, batch);
  slot.timeline.mark(Phase::etl);
  const Traffic before = traffic();
  replica_.program(stage).run(&slot.timeline);
  slot.traffic = {traffic().wait_seconds - before.wait_seconds, traffic().sent_bytes - before.sent_bytes};
  device_.copy(Queue::compute, slot.pinned.get() + sizeof control, replica_.address(exchange.step.all.place),
               exchange.outbound_bytes());
  slot.timeline.mark(Phase::compute);
  ++submitted_;
  uploaded_->wait();
}

// The programs read a batch at fixed addresses that the step before may still be using, hence the staging memory.
void StepQueue::send_batch(Slot& slot, const ops::StepControl& control, const io::Batch& batch) {
  const Exchange& exchange = replica_.exchange();
  std::byte* const fixed = replica_.address({Region::exchange, 0});
  std::byte* const landing = slot.staging ? slot.staging.get() : fixed;
  const auto send = [&](const Tensor& tensor, const std::byte* source) {
    device_.copy(Queue::copy, landing + tensor.place.offset, source, tensor.type.bytes());
  };
  std::memcpy(slot.pinned.get(), &control, sizeof control);
  send(exchange.control, slot.pinned.get());
  for (std::size_t field = 0; field < exchange.fields.size(); ++field)
    send(exchange.fields[field], batch.tensors[field].get());
  uploaded_->record(Queue::copy);
  uploaded_->hold_back(Queue::compute);
  if (slot.staging) device_.copy(Queue::compute, fixed, landing, exchange.inbound_bytes());
}

void StepQueue::restore_last_batch() {
  const Slot& slot = slots_[(finished_ - 1) % slots_.size()];
  if (!slot.staging) return;
  device_.copy(Queue::compute, replica_.address({Region::exchange, 0}), slot.staging.get(),
               replica_.exchange().inbound_bytes());
}

StepResult StepQueue::finish() {
  const Slot& previous = slots_[(finished_ - 1) % slots_.size()];
  const Slot& slot = slots_[finished_++ % slots_.size()];
  PhaseSeconds seconds = slot.timeline.read(previous.timeline.last());

  StepResult result;
  const Exchange& exchange = replica_.exchange();
  const std::byte* outbound = slot.pinned.get() + sizeof(ops::StepControl);
  const auto read = [&](const Tensor& tensor, void* into) {
    std::memcpy(into, outbound + (tensor.place.offset - exchange.inbound_bytes()), tensor.type.bytes());
  };
  read(exchange.step.sum, &result.step);
  read(exchange.period.sum, &result.period);
  for (std::size_t loss = 0; loss < exchange.step.losses.size(); ++loss) {
    read(exchange.step.losses[loss], &result.step_losses.at(loss));
    read(exchange.period.losses[loss], &result.period_losses.at(loss));
  }
  read(exchange.norms, result.norms.data());
  read(exchange.drift, result.drift.data());
  read(exchange.loss_scale, &result.loss_scale);
  result.sent_bytes = slot.traffic.sent_bytes;

  const double idle_for_batch = std::min(slot.waits.batch, seconds[Phase::idle]);
  const double idle_for_ranks = std::min(slot.waits.other_ranks, seconds[Phase::idle] - idle_for_batch);
  result.timing = {seconds[Phase::etl] + idle_for_batch, seconds[Phase::compute], seconds[Phase::sync] + idle_for_ranks,
                   std::accumulate(seconds.values.begin(), seconds.values.end(), 0.0),
                   idle_for_ranks + std::min(slot.traffic.wait_seconds, seconds[Phase::sync])};
  return result;
}

}  // namespace tutti
