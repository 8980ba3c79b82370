// For LD_PRELOAD. Makes the system call FAIL_CALL fail with EIO on paths that match FAIL_PATH: the first FAIL_SKIP such
// calls succeed, and the next FAIL_COUNT fail.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int fails(const char* call, int descriptor) {
  static _Atomic int seen;
  char link[32];
  char path[4096] = {0};
  const int before = errno;
  if (strcmp(call, getenv("FAIL_CALL")) != 0) return 0;
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const int matches = readlink(link, path, sizeof path - 1) > 0 && fnmatch(getenv("FAIL_PATH"), path, 0) == 0;
  errno = before;
  if (!matches) return 0;
  const int index = seen++ - atoi(getenv("FAIL_SKIP"));
  if (index < 0 || index >= atoi(getenv("FAIL_COUNT"))) return 0;
  close(creat("fired", 0600));
  errno = EIO;
  return 1;
}

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

struct dirent* readdir(DIR* folder) {
  return fails("list", dirfd(folder)) ? NULL : NEXT(readdir)(folder);
}

struct dirent64* readdir64(DIR* folder) {
  return fails("list", dirfd(folder)) ? NULL : NEXT(readdir64)(folder);
}

ssize_t pread(int file, void* to, size_t bytes, off_t at) {
  return fails("read", file) ? -1 : NEXT(pread)(file, to, bytes, at);
}

ssize_t pread64(int file, void* to, size_t bytes, off64_t at) {
  return fails("read", file) ? -1 : NEXT(pread64)(file, to, bytes, at);
}

int posix_fallocate(int file, off_t at, off_t bytes) {
  return fails("reserve", file) ? ENOSPC : NEXT(posix_fallocate)(file, at, bytes);
}

int fsync(int file) { return fails("sync", file) ? -1 : NEXT(fsync)(file); }

int close(int file) {
  const int failed = fails("close", file);
  const int result = NEXT(close)(file);
  return failed ? -1 : result;
}
