#include "tests/trainer/delayed_device.h"

#include <algorithm>
#include <cstring>

#include "runtime/base/error.h"
#include "runtime/comm/staged_collective.h"
#include "runtime/math/random.h"

namespace tutti::test {

class DelayedDevice::DelayedEvent : public Event {
 public:
  explicit DelayedEvent(DelayedDevice& device) : device_(device) {}

  void record(Queue queue) override {
    point_ = std::make_shared<Point>(Point{queue, nullptr});
    const auto reach = [point = point_, &cpu = device_.cpu_] {
      point->time = cpu.make_event();
      point->time->record(Queue::compute);
    };
    device_.enqueue(queue, {reach, nullptr});
  }

  void hold_back(Queue queue) override {
    if (device_.options_.ignored_wait != std::pair(queue, point_->queue)) device_.enqueue(queue, {[] {}, point_});
  }

  void wait() override {
    while (!point_->time) {
      if (!device_.run_one()) fail("the host waits for an event that can never be reached");
    }
  }

  [[nodiscard]] double seconds_since(const Event& earlier) const override {
    const auto& start = dynamic_cast<const DelayedEvent&>(earlier).point_;
    if (!point_->time || !start->time) fail("an event's time is read before it is reached");
    return point_->time->seconds_since(*start->time);
  }

 private:
  DelayedDevice& device_;
  std::shared_ptr<Point> point_;
};

class DelayedDevice::DelayedKernel : public Kernel {
 public:
  DelayedKernel(DelayedDevice& device, Queue queue, std::unique_ptr<Kernel> kernel)
      : device_(device), queue_(queue), kernel_(std::move(kernel)) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }

  void run(const Operands& operands) override {
    const auto later = [this, operands] {
      if (queue_ != Queue::collective && device_.can_run(Queue::collective)) ++device_.overlapped_kernels_;
      kernel_->run(operands);
    };
    device_.enqueue(queue_, {later, nullptr});
  }

 private:
  DelayedDevice& device_;
  Queue queue_;
  std::unique_ptr<Kernel> kernel_;
};

std::uint64_t DelayedDevice::draw() { return math::random64(options_.shuffle_seed.value_or(0), draws_++); }

void DelayedDevice::enqueue(Queue queue, Work work) {
  queues_[static_cast<std::size_t>(queue)].push_back(std::move(work));
  if (options_.shuffle_seed && draw() % 2 == 0) run_one();
}

bool DelayedDevice::can_run(Queue queue) const {
  const std::deque<Work>& waiting = queues_[static_cast<std::size_t>(queue)];
  return !waiting.empty() && (!waiting.front().after || waiting.front().after->time);
}

bool DelayedDevice::run_one() {
  std::array<Queue, kQueueCount>& priority = options_.priority;
  if (options_.shuffle_seed && draw() % 4 == 0) std::swap(priority[0], priority[draw() % kQueueCount]);
  const auto* const queue = std::ranges::find_if(priority, [&](Queue candidate) { return can_run(candidate); });
  if (queue == priority.end()) return false;
  std::deque<Work>& waiting = queues_[static_cast<std::size_t>(*queue)];
  waiting.front().run();
  waiting.pop_front();
  return true;
}

void DelayedDevice::copy(Queue queue, std::byte* destination, const std::byte* source, std::size_t bytes) {
  enqueue(queue, {[=] { std::memcpy(destination, source, bytes); }, nullptr});
}

void DelayedDevice::upload(std::byte* destination, const void* source, std::size_t bytes) {
  download(destination, static_cast<const std::byte*>(source), bytes);
}

void DelayedDevice::download(void* destination, const std::byte* source, std::size_t bytes) {
  while (run_one()) {
  }
  std::memcpy(destination, source, bytes);
}

std::unique_ptr<Event> DelayedDevice::make_event() { return std::make_unique<DelayedEvent>(*this); }

std::unique_ptr<Kernel> DelayedDevice::prepare(const Graph& graph, const Node& node) {
  if (node.op->effects().collective && options_.staged_collective)
    return staged_collective(*this, communicator_, {graph, node});
  return std::make_unique<DelayedKernel>(*this, queue_of(node), cpu_.prepare(graph, node));
}

}  // namespace tutti::test
