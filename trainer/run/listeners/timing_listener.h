#pragma once

#include "io/console/console.h"
#include "trainer/run/listeners/cadence.h"
#include "trainer/run/listeners/listener.h"

namespace tutti {

// A rank's own line, with its means since the one before. It comes every `every` iterations, but in a large job ever
// more seldom from all ranks but the first.
class TimingListener : public Listener {
 public:
  TimingListener(Console& console, int rank, int ranks, std::int64_t every);

  void on_iteration(const IterationReport& report) override;
  void on_end(const EndReport& report) override;

 private:
  void print(std::int64_t iterations) const;

  Console& console_;
  int rank_;
  std::int64_t every_;
  Cadence lines_;
  IterationReport sums_;
  std::int64_t summed_ = 0;
};

}  // namespace tutti
