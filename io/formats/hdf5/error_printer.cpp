#include "io/formats/hdf5/error_printer.h"

#include <hdf5.h>

namespace tutti::io::hdf5 {

// Without a Lock, which would change it first. So the library also keeps its clean-up at exit, which the program may
// rely on to close its files.
KeptErrorPrinter::KeptErrorPrinter() : restore_([] {}) {
  unsigned is_current = 1;
  H5Eauto_is_v2(H5E_DEFAULT, &is_current);
  H5E_auto2_t print = nullptr;
  void* data = nullptr;
  if (is_current != 0 && H5Eget_auto2(H5E_DEFAULT, &print, &data) >= 0) {
    restore_ = [=] { H5Eset_auto2(H5E_DEFAULT, print, data); };
  }
}

}  // namespace tutti::io::hdf5
