#pragma once

#include <functional>

namespace tutti::io::hdf5 {

// A Lock silences HDF5 on its thread. This gives a program that uses HDF5 itself its error messages back.
class KeptErrorPrinter {
 public:
  KeptErrorPrinter();
  ~KeptErrorPrinter() { restore_(); }
  KeptErrorPrinter(const KeptErrorPrinter&) = delete;
  KeptErrorPrinter& operator=(const KeptErrorPrinter&) = delete;

 private:
  std::function<void()> restore_;
};

}  // namespace tutti::io::hdf5
