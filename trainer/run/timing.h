#pragma once

namespace tutti {

// In seconds. The iteration's wall time includes the other three.
struct Timing {
  double etl = 0;
  double compute = 0;
  double sync = 0;
  double iteration = 0;
  double wait = 0;  // the part of sync that went to waiting for slower ranks; the rest is transfer

  Timing& operator+=(const Timing& other) {
    etl += other.etl;
    compute += other.compute;
    sync += other.sync;
    iteration += other.iteration;
    wait += other.wait;
    return *this;
  }
};

}  // namespace tutti
