#include "coordinator/cli/hub/download.h"

#include "base/clock.h"
#include "coordinator/cli/io/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { READ_BYTES = 64 << 10, REDRAW_NS = 200000000 };

typedef struct {
    const moe_hub_file *file;
    const char *path; /* of the file that is open */
    int fd;
    uint64_t done; /* bytes in it, all of which `hash` has seen */
    EVP_MD_CTX *hash;

    bool draws_progress;
    uint64_t received, start_ns, drawn_ns;
} download;

static moe_status fail_disk(const download *d, const char *action, moe_error *err)
{
    return moe_fail(err, MOE_ESYSTEM, "%s: cannot %s: %s", d->path, action, strerror(errno));
}

static void draw_progress(download *d, const char *activity)
{
    uint64_t now = moe_now_ns();
    if (!d->draws_progress || now - d->drawn_ns < REDRAW_NS)
        return;
    d->drawn_ns = now;
    fprintf(stderr, "\r%s %3d%% of %.2f GB", activity, (int)(100.0 * d->done / d->file->bytes), d->file->bytes * 1e-9);
    if (d->received) {
        double rate = d->received / moe_seconds_since(d->start_ns);
        uint64_t left_s = (uint64_t)((d->file->bytes - d->done) / rate);
        fprintf(stderr, ", %.1f MB/s, %u:%02u left", rate * 1e-6, (unsigned)(left_s / 60), (unsigned)(left_s % 60));
    }
    fputs("\033[K", stderr);
}

static void end_progress(download *d)
{
    if (d->drawn_ns)
        moe_erase_progress();
    d->drawn_ns = 0;
}

static moe_status start_over(download *d, moe_error *err)
{
    d->done = 0;
    return EVP_DigestInit_ex(d->hash, EVP_sha256(), NULL) ? MOE_OK
                                                          : moe_fail(err, MOE_ESYSTEM, "SHA-256 is not available");
}

static moe_status read_existing(download *d, moe_error *err)
{
    MOE_TRY(start_over(d, err));
    char bytes[READ_BYTES];
    for (ssize_t got; (got = TEMP_FAILURE_RETRY(read(d->fd, bytes, sizeof bytes))) != 0; d->done += got) {
        if (got < 0)
            return fail_disk(d, "read", err);
        EVP_DigestUpdate(d->hash, bytes, got);
        draw_progress(d, "checking");
    }
    end_progress(d);
    return MOE_OK;
}

/* Ends the hash. */
static bool is_right(download *d)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    EVP_DigestFinal_ex(d->hash, digest, &length);
    for (unsigned i = 0; i < length; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return d->done == d->file->bytes && (!d->file->sha256 || strcmp(hex, d->file->sha256) == 0);
}

static moe_status store(void *context, uint64_t offset, const char *bytes, size_t length, moe_error *err)
{
    download *d = context;
    if (offset < d->done)
        MOE_TRY(start_over(d, err));
    if (length > d->file->bytes - d->done)
        return moe_fail(err, MOE_EINPUT, "%s: the hub sends more bytes than it lists", d->file->path);
    for (size_t written = 0; written < length;) {
        ssize_t put = TEMP_FAILURE_RETRY(pwrite(d->fd, bytes + written, length - written, (off_t)(d->done + written)));
        if (put < 0)
            return fail_disk(d, "write", err);
        written += put;
    }
    EVP_DigestUpdate(d->hash, bytes, length);
    d->done += length;
    d->received += length;
    draw_progress(d, "downloading");
    return MOE_OK;
}

/* The caller frees the result, which is NULL if memory runs out. */
static char *make_target(const char *repo, const char *revision, const char *path)
{
    char *target = malloc(strlen(repo) + strlen(revision) + 3 * strlen(path) + sizeof "//resolve//");
    if (!target)
        return NULL;
    char *end = target + sprintf(target, "/%s/resolve/%s/", repo, revision);
    for (; *path; path++) {
        bool is_plain = strchr("-._~/0123456789", *path) || ((*path | 32) >= 'a' && (*path | 32) <= 'z');
        end += sprintf(end, is_plain ? "%c" : "%%%02X", (unsigned char)*path);
    }
    return target;
}

static moe_status complete(download *d, moe_hub_client *h, const char *repo, const char *revision, moe_error *err)
{
    uint64_t missing = d->file->bytes - d->done;
    struct statvfs disk;
    if (fstatvfs(d->fd, &disk) == 0 && disk.f_blocks && disk.f_bavail * disk.f_frsize < missing)
        return moe_fail(err, MOE_ESYSTEM, "%s: needs %.2f GB, but its disk has %.2f GB free; --cache-dir names another",
                        d->path, missing * 1e-9, disk.f_bavail * disk.f_frsize * 1e-9);
    char *target = make_target(repo, revision, d->file->path);
    if (!target)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    fprintf(stderr, "%s %s/%s, %.2f GB\n", d->done ? "resuming" : "downloading", repo, d->file->path,
            d->file->bytes * 1e-9);
    d->start_ns = moe_now_ns();
    moe_hub_request request = {target, d->file->path, d->done, d->file->bytes, .sink = store, .context = d};
    moe_status st = moe_hub_client_get(h, &request, err);
    free(target);
    return st;
}

/* Opens the file, and hashes what it holds. */
static moe_status open_download(download *d, const moe_hub_file *file, const char *path, int flags, moe_error *err)
{
    *d = (download){.file = file, .path = path, .hash = EVP_MD_CTX_new(), .draws_progress = isatty(STDERR_FILENO)};
    d->fd = open(path, flags | O_CLOEXEC, 0666);
    if (d->fd < 0)
        return fail_disk(d, flags & O_CREAT ? "create" : "read", err);
    return d->hash ? read_existing(d, err) : moe_fail(err, MOE_ENOMEM, "out of memory");
}

static void close_download(download *d)
{
    end_progress(d);
    if (d->fd >= 0)
        close(d->fd);
    EVP_MD_CTX_free(d->hash);
}

moe_status moe_hub_remove_outdated(const moe_hub_file *file, const char *path, moe_error *err)
{
    download d;
    moe_status st = open_download(&d, file, path, O_RDONLY, err);
    if (st == MOE_ESYSTEM || (st == MOE_OK && !is_right(&d)))
        st = unlink(path) && errno != ENOENT ? fail_disk(&d, "replace", err) : MOE_OK;
    close_download(&d);
    return st;
}

static moe_status give_name(download *d, const char *path, moe_error *err)
{
    if (!is_right(d)) {
        unlink(d->path);
        return moe_fail(err, MOE_EINPUT,
                        "%s: the download does not match the hub's SHA-256 checksum and was removed; try again",
                        d->file->path);
    }
    return fsync(d->fd) || rename(d->path, path) ? fail_disk(d, "finish", err) : MOE_OK;
}

moe_status moe_hub_download(moe_hub_client *h, const char *repo, const char *revision, const moe_hub_file *file,
                            const char *path, moe_error *err)
{
    /* With the checksum in its name, a part of one upload is never continued with another. */
    char part[PATH_MAX + 32];
    snprintf(part, sizeof part, "%s.%.8s.part", path, file->sha256 ? file->sha256 : "git");
    download d;
    moe_status st = open_download(&d, file, part, O_RDWR | O_CREAT, err);
    if (st == MOE_OK && d.done < file->bytes)
        st = complete(&d, h, repo, revision, err);
    if (st == MOE_OK)
        st = give_name(&d, path, err);
    close_download(&d);
    return st;
}
