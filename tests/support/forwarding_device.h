#pragma once

#include "runtime/device/device.h"

namespace tutti::test {

// A base for devices that differ from another in a few calls.
class ForwardingDevice : public Device {
 public:
  explicit ForwardingDevice(Device& inner) : inner_(&inner) {}

  [[nodiscard]] std::vector<DeviceFact> facts() const override { return inner_->facts(); }
  [[nodiscard]] DeviceTraits traits() const override { return inner_->traits(); }
  [[nodiscard]] std::size_t memory_budget() const override { return inner_->memory_budget(); }
  DeviceMemory allocate(std::size_t bytes) override { return inner_->allocate(bytes); }
  DeviceMemory allocate_pinned(std::size_t bytes) override { return inner_->allocate_pinned(bytes); }
  void copy(Queue queue, std::byte* to, const std::byte* from, std::size_t bytes) override {
    inner_->copy(queue, to, from, bytes);
  }
  void upload(std::byte* to, const void* from, std::size_t bytes) override { inner_->upload(to, from, bytes); }
  void download(void* to, const std::byte* from, std::size_t bytes) override { inner_->download(to, from, bytes); }
  std::unique_ptr<Event> make_event() override { return inner_->make_event(); }
  std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) override {
    return inner_->prepare(graph, node);
  }
  std::function<void()> capture(std::function<void()> launches) override {
    return inner_->capture(std::move(launches));
  }

 private:
  Device* inner_;
};

}  // namespace tutti::test
