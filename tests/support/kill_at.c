/* For LD_PRELOAD: kills the process just before its KILL_AT-th change to a file under KILL_UNDER.

   Nearly all changes are writes to SQLite's write-ahead log, and those are all alike. So only one in
   KILL_LOG_STEP of them is counted. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int changes, log_writes;

static void change_path(const char *path) {
    const char *folder = getenv("KILL_UNDER");
    if (strncmp(path, folder, strlen(folder)) || strstr(path, "/mqd.log")) return;
    if (__sync_add_and_fetch(&changes, 1) == atoi(getenv("KILL_AT"))) kill(getpid(), SIGKILL);
}

static void change_file(int file, int is_write) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0) return;
    int is_log_write = is_write && (strstr(path, "db-wal") || strstr(path, "db-shm"));
    if (is_log_write && __sync_fetch_and_add(&log_writes, 1) % atoi(getenv("KILL_LOG_STEP"))) return;
    change_path(path);
}

#define WRAP(type, name, parameters, arguments, count) \
    type name parameters { count; return ((type (*) parameters) dlsym(RTLD_NEXT, #name)) arguments; }

WRAP(int, fsync, (int f), (f), change_file(f, 0))
WRAP(int, fdatasync, (int f), (f), change_file(f, 0))
WRAP(int, ftruncate, (int f, off_t n), (f, n), change_file(f, 0))
WRAP(int, ftruncate64, (int f, off64_t n), (f, n), change_file(f, 0))
WRAP(ssize_t, write, (int f, const void *p, size_t n), (f, p, n), change_file(f, 1))
WRAP(ssize_t, pwrite, (int f, const void *p, size_t n, off_t at), (f, p, n, at), change_file(f, 1))
WRAP(ssize_t, pwrite64, (int f, const void *p, size_t n, off64_t at), (f, p, n, at), change_file(f, 1))
WRAP(int, rename, (const char *old, const char *new), (old, new), change_path(old))
WRAP(int, unlink, (const char *path), (path), change_path(path))
WRAP(int, chmod, (const char *path, mode_t mode), (path, mode), change_path(path))
