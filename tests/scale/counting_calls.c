// For LD_PRELOAD. Counts a rank's calls on paths with "shards/" in them, as four 64-bit numbers in the file
// counts-RANK: opens, look-ups (stat and access), listings, and the bytes read by offset.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum { kOpens, kLookUps, kListings, kBytes, kKinds };
enum { kMostDescriptors = 4096 };

static _Atomic int64_t* counts;
static _Atomic char is_counted[kMostDescriptors];

// Mapped, so that they are there however the process ends.
__attribute__((constructor)) static void map_counts(void) {
  const char* rank = getenv("OMPI_COMM_WORLD_RANK");
  char name[64];
  snprintf(name, sizeof name, "counts-%s", rank != NULL ? rank : "0");
  const int file = NEXT(open)(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
  if (ftruncate(file, kKinds * sizeof *counts) != 0) abort();
  counts = mmap(NULL, kKinds * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
}

static int count(int kind, const char* path) {
  const int matches = strstr(path, "shards/") != NULL;
  if (matches) ++counts[kind];
  return matches;
}

static void mark(int file, int counted) {
  if (file >= 0 && file < kMostDescriptors) is_counted[file] = (char)counted;
}

#define COUNT_OPEN(name)                                                             \
  int name(const char* path, int flags, ...) {                                       \
    va_list rest;                                                                    \
    va_start(rest, flags);                                                           \
    const int has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; \
    const int file = NEXT(name)(path, flags, has_mode ? va_arg(rest, mode_t) : 0);   \
    va_end(rest);                                                                    \
    mark(file, count(kOpens, path));                                                 \
    return file;                                                                     \
  }

#define COUNT_READ(name)                                                               \
  ssize_t name(int file, void* to, size_t bytes, off_t at) {                           \
    const ssize_t got = NEXT(name)(file, to, bytes, at);                               \
    if (got > 0 && file < kMostDescriptors && is_counted[file]) counts[kBytes] += got; \
    return got;                                                                        \
  }

#define COUNT_CALL(kind, Result, name, Second)   \
  Result name(const char* path, Second second) { \
    count(kind, path);                           \
    return NEXT(name)(path, second);             \
  }

COUNT_OPEN(open)
COUNT_OPEN(open64)
COUNT_READ(pread)
COUNT_READ(pread64)
COUNT_CALL(kOpens, FILE*, fopen, const char*)
COUNT_CALL(kOpens, FILE*, fopen64, const char*)
COUNT_CALL(kLookUps, int, stat, struct stat*)
COUNT_CALL(kLookUps, int, stat64, struct stat64*)
COUNT_CALL(kLookUps, int, lstat, struct stat*)
COUNT_CALL(kLookUps, int, lstat64, struct stat64*)
COUNT_CALL(kLookUps, int, access, int)

int glob(const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* found) {
  count(kListings, pattern);
  return NEXT(glob)(pattern, flags, on_error, found);
}

int close(int file) {
  mark(file, 0);
  return NEXT(close)(file);
}
