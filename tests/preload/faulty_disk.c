/*
 * Preloaded, it makes the workers' background reads misbehave as MOERUN_TEST_FAULT says, and notes that on stderr once:
 *
 *   short      every read is cut to a random length      direct     O_DIRECT reads fail with EINVAL
 *   eintr      every other call is interrupted           eio-once   each part of the file fails the first time
 *   eio        every read fails                          busy       the ring lacks memory for every other call
 *   lost       the ring drops a completion
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static atomic_uint calls;
static atomic_bool has_failed[1 << 16];

static bool is(const char *fault)
{
    static atomic_flag noted = ATOMIC_FLAG_INIT;
    const char *wanted = getenv("MOERUN_TEST_FAULT");
    if (!wanted || strcmp(wanted, fault) != 0)
        return false;
    return atomic_flag_test_and_set(&noted) || write(STDERR_FILENO, "fault\n", 6) > 0;
}

static bool fails(uint64_t offset)
{
    return is("eio") || (is("eio-once") && !atomic_exchange(&has_failed[offset / 4096 % (1 << 16)], true));
}

/* Mostly at a page boundary, as real short reads are. */
static size_t shorten(size_t bytes, bool may_be_ragged)
{
    unsigned random = ++calls * 2654435761U >> 8;
    return bytes <= 4096 ? bytes : may_be_ragged ? 1 + random % bytes : 4096 * (1 + random % (bytes / 4096));
}

static bool is_direct(int fd)
{
    return fcntl(fd, F_GETFL) & O_DIRECT;
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    ssize_t (*real)(int, void *, size_t, off_t) = dlsym(RTLD_NEXT, "pread");
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    if (strcmp(thread, "moerun-reader") != 0)
        return real(fd, buf, nbytes, offset);
    errno = fails(offset) ? EIO : is("eintr") && ++calls % 2 ? EINTR : is("direct") && is_direct(fd) ? EINVAL : 0;
    ssize_t got = errno ? -1 : real(fd, buf, nbytes, offset);
    return got > 0 && is("short") ? (ssize_t)shorten(got, calls % 4 == 0) : got;
}

/* The kernel gives the errors: no process has memory at address 0, and no file has a negative offset. */
int io_uring_submit(struct io_uring *ring)
{
    static int memory_fd;
    int (*real)(struct io_uring *) = dlsym(RTLD_NEXT, "io_uring_submit");
    if (is("eintr") && ++calls % 2)
        return -EINTR;
    if (is("busy") && ++calls % 2)
        return calls % 4 == 1 ? -EAGAIN : -EBUSY;
    struct io_uring_sqe *entry = &ring->sq.sqes[(ring->sq.sqe_tail - 1) & *ring->sq.kring_mask];
    if (fails(entry->off)) {
        entry->fd = memory_fd = memory_fd ? memory_fd : open("/proc/self/mem", O_RDONLY);
        entry->off = 0;
    } else if (is("short")) {
        entry->len = shorten(entry->len, false);
    } else if (is("direct") && is_direct(entry->fd)) {
        entry->off = -2ULL;
    }
    return real(ring);
}

/* What liburing's inline io_uring_wait_cqe calls when no completion is ready. */
int __io_uring_get_cqe(struct io_uring *ring, struct io_uring_cqe **cqe_ptr, unsigned submit,
                       unsigned wait_nr, // NOLINT(*-reserved-identifier,cert-dcl*)
                       sigset_t *sigmask)
{
    int (*real)(struct io_uring *, struct io_uring_cqe **, unsigned, unsigned, sigset_t *) = dlsym(RTLD_NEXT, __func__);
    return is("lost") ? -EBADR : real(ring, cqe_ptr, submit, wait_nr, sigmask);
}
