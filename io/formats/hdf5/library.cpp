#include "io/formats/hdf5/library.h"

#include <hdf5.h>

#include "io/files/file.h"
#include "io/formats/hdf5/filters.h"
#include "io/formats/hdf5/other_formats.h"
#include "runtime/base/error.h"

namespace tutti::io::hdf5 {
namespace {

static_assert(std::is_same_v<hid_t, std::int64_t>);

std::recursive_mutex& library_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

}  // namespace

Lock::Lock() : guard_(library_mutex()) {
  [[maybe_unused]] static const bool once = [] {
    H5dont_atexit();  // at exit the library would try again to close a file that it failed to write, and crash
    register_filters();
    return true;
  }();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Handle::~Handle() {
  if (id_ < 0) return;
  const Lock lock;
  H5Idec_ref(id_);
}

std::string last_error() {
  std::string cause = "no reason given";
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
  std::erase(cause, '\n');
  return cause;
}

Handle lock_free_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(access.get(), false, true);
  return access;
}

Handle unbuffered_access() {
  Handle access = lock_free_access();
  H5Pset_sieve_buf_size(access.get(), 0);
  H5Pset_cache(access.get(), 0, 0, 0, 0);
  return access;
}

Handle open_file(const std::string& path) {
  require_readable(path, "data file");
  if (!std::filesystem::is_regular_file(path)) reject("'{}' is not a regular file, as HDF5 needs", path);
  const Handle access = lock_free_access();
  Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access.get()));
  if (!file) reject("'{}' {}", path, why_file_is_unreadable(path, last_error()));
  return file;
}

std::string version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  return fmt::format("{}.{}.{}", major, minor, release);
}

}  // namespace tutti::io::hdf5
