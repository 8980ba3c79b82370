#pragma once

#include "runtime/base/error.h"
#include "runtime/comm/communicator.h"
#include "trainer/api/include/tutti/tutti.h"

namespace tutti {

// Gives what `work` gives, and turns what it throws into the library's Error.
template <class Work>
auto with_public_errors(const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const InputError& error) {
    throw Error(Error::Kind::bad_input, error.what());
  } catch (const JobError& error) {
    throw Error(error.bad_input() ? Error::Kind::bad_input : Error::Kind::failed, error.what());
  } catch (const std::bad_alloc&) {
    throw Error(Error::Kind::failed, "out of memory");
  } catch (const std::exception& error) {
    throw Error(Error::Kind::failed, error.what());
  }
}

}  // namespace tutti
