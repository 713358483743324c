// Preloaded into rlkit, this makes the system fail at an exact point. Variables say how:
//
// FAULT_KILL=TEXT   SIGKILL in place of the first write that holds TEXT
// FAULT_FULL=TEXT   the disk is full for each file whose path holds TEXT
// FAULT_MOVE=TEXT   runs/a becomes runs/b at the first write to a file whose path holds TEXT
// FAULT_LIST=1      SIGKILL in place of listing a folder
// FAULT_THREADS=N   no more than N threads can be started
// FAULT_SMB=1       as on an SMB share: fdatasync is not supported, and a locked file cannot be
//                   read through another descriptor
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static int is_named(int fd, const char *variable) {
    const char *text = getenv(variable);
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return text && readlink(link, path, sizeof path - 1) > 0 && strstr(path, text);
}

ssize_t write(int fd, const void *bytes, size_t count) {
    const char *text = getenv("FAULT_KILL");
    if (text && memmem(bytes, count, text, strlen(text))) raise(SIGKILL);
    if (is_named(fd, "FAULT_MOVE")) rename("runs/a", "runs/b");
    return is_named(fd, "FAULT_FULL") ? (errno = ENOSPC, -1) : REAL(write)(fd, bytes, count);
}

DIR *opendir(const char *path) {
    if (getenv("FAULT_LIST")) raise(SIGKILL);
    return REAL(opendir)(path);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    static atomic_int started;
    const char *most = getenv("FAULT_THREADS");
    if (most && started++ >= atoi(most)) return EAGAIN;
    return REAL(pthread_create)(thread, attributes, run, argument);
}

int fdatasync(int fd) {
    return getenv("FAULT_SMB") ? (errno = ENOTSUP, -1) : REAL(fdatasync)(fd);
}

static int is_barred(int fd) {
    struct stat file;
    char path[64], info[1024] = "";
    if (!getenv("FAULT_SMB") || fstat(fd, &file) || !S_ISREG(file.st_mode)) return 0;
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    int own = open(path, O_RDONLY | O_CLOEXEC);
    int holds_it = REAL(read)(own, info, sizeof info - 1) > 0 && strstr(info, "FLOCK");
    close(own);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int other = open(path, O_RDONLY | O_CLOEXEC);
    int is_locked = flock(other, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
    close(other);
    return is_locked && !holds_it;
}

ssize_t read(int fd, void *bytes, size_t count) {
    return is_barred(fd) ? (errno = EACCES, -1) : REAL(read)(fd, bytes, count);
}

ssize_t pread64(int fd, void *bytes, size_t count, off64_t offset) {
    return is_barred(fd) ? (errno = EACCES, -1) : REAL(pread64)(fd, bytes, count, offset);
}
