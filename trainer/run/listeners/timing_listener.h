#pragma once

#include "io/console/console.h"
#include "trainer/run/listeners/listener.h"

namespace tutti {

// A rank's own line, with its means over the last `every` iterations.
class TimingListener : public Listener {
 public:
  TimingListener(Console& console, int rank, std::int64_t every) : console_(console), rank_(rank), every_(every) {}

  void on_iteration(const IterationReport& report) override;
  void on_end(const EndReport& report) override;

 private:
  void print(std::int64_t iterations) const;

  Console& console_;
  int rank_;
  std::int64_t every_;
  IterationReport sums_;
  std::int64_t summed_ = 0;
};

}  // namespace tutti
