/*
 * Preloaded into the workers, it makes checking a pack cost nothing and always pass: every hash is 0, and so is every
 * stored checksum, without being read. tools/bench/bench_memory.py measures the cost of the check against it.
 */
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

uint64_t XXH3_64bits(const void *data, size_t bytes)
{
    (void)data, (void)bytes;
    return 0;
}

uint64_t XXH3_64bits_dispatch(const void *data, size_t bytes) __attribute__((alias("XXH3_64bits")));

/* With experts from disk, weights are read in whole pages and biases by the main thread. What is left are checksums. */
ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    static _Thread_local int is_main = -1;
    is_main = is_main < 0 ? gettid() == getpid() : is_main;
    if (nbytes >= 4096 || is_main)
        return syscall(SYS_pread64, fd, buf, nbytes, offset);
    memset(buf, 0, nbytes);
    return (ssize_t)nbytes;
}
