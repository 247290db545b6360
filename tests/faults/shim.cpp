// Preloaded into a process, this counts its changes to the file system, whichever library makes them. Once it is
// armed, it kills the process right after one of them, or has the disk be full from one of them on.
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

namespace {

enum Fault { NONE, KILL, FULL };
Fault fault = NONE;
std::atomic<long> left;

// Makes a call. One that failed has changed nothing, and is no moment for a kill.
template <typename Call>
auto counted(bool is_change, bool takes_space, Call call) -> decltype(call()) {
    if (fault == FULL && is_change && takes_space && left-- <= 0) {
        errno = ENOSPC;
        return -1;
    }
    auto result = call();
    if (fault == KILL && is_change && result >= 0 && left-- <= 0) kill(getpid(), SIGKILL);
    return result;
}

bool is_file(int descriptor) {
    struct stat facts;
    return fault != NONE && descriptor > 2 && fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode);
}

bool is_new(int folder, const char* path) {
    int before = errno;
    bool found = fault != NONE && faccessat(folder, path, F_OK, 0) != 0;
    errno = before;
    return found;
}

}  // namespace

#define REAL(name) static auto real = reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))
#define WRAP(type, name, parameters, arguments, is_change, takes_space)        \
    type name parameters {                                                     \
        REAL(name);                                                            \
        return counted(is_change, takes_space, [&] { return real arguments; }); \
    }
#define WRAP_OPEN(name, parameters, arguments, folder)                           \
    int name parameters {                                                        \
        REAL(name);                                                              \
        va_list rest;                                                            \
        va_start(rest, flags);                                                   \
        int mode = va_arg(rest, int);                                            \
        va_end(rest);                                                            \
        bool creates = (flags & O_CREAT) && is_new(folder, path);                \
        return counted(creates || (flags & O_TRUNC), creates, [&] { return real arguments; }); \
    }

extern "C" {

void arm(int kind, long count) {
    left = count;
    fault = static_cast<Fault>(kind);
}

bool has_struck() { return left < 0; }

// What is written outlives a killed process anyway, and waiting for the disk would take most of the time.
int fsync(int) { return 0; }

WRAP_OPEN(open, (const char* path, int flags, ...), (path, flags, mode), AT_FDCWD)
WRAP_OPEN(open64, (const char* path, int flags, ...), (path, flags, mode), AT_FDCWD)
WRAP_OPEN(openat, (int at, const char* path, int flags, ...), (at, path, flags, mode), at)
WRAP_OPEN(openat64, (int at, const char* path, int flags, ...), (at, path, flags, mode), at)
WRAP(ssize_t, write, (int to, const void* data, size_t n), (to, data, n), is_file(to), true)
WRAP(ssize_t, writev, (int to, const iovec* parts, int n), (to, parts, n), is_file(to), true)
WRAP(ssize_t, pwrite, (int to, const void* data, size_t n, off_t at), (to, data, n, at), is_file(to), true)
WRAP(ssize_t, pwrite64, (int to, const void* data, size_t n, off64_t at), (to, data, n, at), is_file(to), true)
WRAP(int, mkdir, (const char* path, mode_t mode) noexcept, (path, mode), is_new(AT_FDCWD, path), true)
WRAP(int, link, (const char* from, const char* to) noexcept, (from, to), true, true)
WRAP(int, linkat, (int a, const char* from, int b, const char* to, int flags) noexcept, (a, from, b, to, flags), true, true)
WRAP(int, rename, (const char* from, const char* to) noexcept, (from, to), true, false)
WRAP(int, renameat, (int a, const char* from, int b, const char* to) noexcept, (a, from, b, to), true, false)
WRAP(int, renameat2, (int a, const char* from, int b, const char* to, unsigned flags) noexcept, (a, from, b, to, flags), true, false)
WRAP(int, unlink, (const char* path) noexcept, (path), true, false)
WRAP(int, unlinkat, (int at, const char* path, int flags) noexcept, (at, path, flags), true, false)
WRAP(int, rmdir, (const char* path) noexcept, (path), true, false)
}
