#include "base/file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FAILURES = 4 };

moe_status moe_read_failed(const char *path, int cause, int *failures, moe_error *err)
{
    if (!cause)
        return moe_fail(err, MOE_EINPUT, "%s: the file was cut short while in use", path);
    if (cause == EINTR || cause == EAGAIN || ++*failures < MAX_FAILURES)
        return MOE_OK;
    return moe_fail(err, MOE_ESYSTEM, "%s: cannot read: %s", path, strerror(cause));
}

moe_status moe_read_at(int fd, const char *path, uint64_t offset, size_t bytes, void *out, moe_error *err)
{
    int failures = 0;
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(fd, (uint8_t *)out + done, bytes - done, (off_t)(offset + done));
        if (got > 0)
            done += got;
        else
            MOE_TRY(moe_read_failed(path, got ? errno : 0, &failures, err));
    }
    return MOE_OK;
}

static uint64_t nanoseconds(struct timespec t)
{
    return t.tv_sec * 1000000000ULL + t.tv_nsec;
}

moe_file moe_file_now(int fd)
{
    struct stat s;
    if (fstat(fd, &s))
        return (moe_file){.fd = fd};
    return (moe_file){fd, s.st_size, nanoseconds(s.st_mtim), nanoseconds(s.st_ctim)};
}

moe_status moe_file_check(const moe_file *file, const char *path, moe_error *err)
{
    moe_file now = moe_file_now(file->fd);
    if (now.bytes == file->bytes && now.changed_ns == file->changed_ns)
        return MOE_OK;
    return moe_fail(err, MOE_EINPUT, "%s: the file was %s while in use", path,
                    now.bytes < file->bytes ? "cut short" : "changed");
}
