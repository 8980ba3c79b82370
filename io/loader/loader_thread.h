#pragma once

#include <system_error>
#include <thread>

#include "runtime/base/error.h"

namespace tutti::io {

// The system's own words for a failure here name no cause.
template <class Thread, class Body>
Thread start_loader_thread(Body body) {
  try {
    return Thread(std::move(body));
  } catch (const std::system_error&) {
    reject(
        "there is no room for a thread that loads data. Raise ulimit -v or -u, or lower data.prefetch or data.threads");
  }
}

}  // namespace tutti::io
