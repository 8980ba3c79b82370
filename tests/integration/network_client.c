// For LD_PRELOAD. Makes a process see the files shards/part-N.h5 as a client of the file system in CLIENT_OF does:
//   fuse  numbers them in the order in which it meets them.
//   nfs   has an earlier time cached for each but the first, until it opens that file.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum { kMostFiles = 64, kFuseType = 0x65735546 };

static _Atomic int files_met, inodes[kMostFiles], was_opened[kMostFiles];

static int number_on(const char* file_system, const char* path) {
  const char* name = strstr(path, "shards/part-");
  if (name == NULL || strchr(name, '*') != NULL || strcmp(getenv("CLIENT_OF"), file_system) != 0) return -1;
  return atoi(strchr(name, '-') + 1);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const int file = NEXT(open)(path, flags, has_mode ? va_arg(rest, mode_t) : 0);
  va_end(rest);
  if (number_on("nfs", path) >= 0) was_opened[number_on("nfs", path)] = 1;
  return file;
}

int stat(const char* path, struct stat* file) {
  if (NEXT(stat)(path, file) != 0) return -1;
  const int on_fuse = number_on("fuse", path);
  const int on_nfs = number_on("nfs", path);
  if (on_fuse >= 0 && inodes[on_fuse] == 0) inodes[on_fuse] = ++files_met;
  if (on_fuse >= 0) file->st_ino = inodes[on_fuse];
  if (on_nfs > 0 && !was_opened[on_nfs]) file->st_mtim.tv_sec -= 30;
  return 0;
}

int statfs(const char* path, struct statfs* system) {
  if (NEXT(statfs)(path, system) != 0) return -1;
  if (number_on("fuse", path) >= 0) system->f_type = kFuseType;
  return 0;
}
