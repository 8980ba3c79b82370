#pragma once

namespace tutti {

// In seconds. The iteration's wall time includes the other three.
struct Timing {
  double etl = 0;
  double compute = 0;
  double sync = 0;
  double iteration = 0;

  Timing& operator+=(const Timing& other) {
    etl += other.etl;
    compute += other.compute;
    sync += other.sync;
    iteration += other.iteration;
    return *this;
  }
};

}  // namespace tutti
