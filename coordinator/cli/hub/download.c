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

enum { READ_BYTES = 64 << 10, REDRAW_NS = 200000000, MAX_IDLE_ATTEMPTS = 3, PAUSE_US = 250000 };

typedef struct {
    const moe_hub_file *file;
    const char *path; /* of the file that is open */
    int fd;
    uint64_t done; /* bytes in it, all of which `hash` has seen */
    EVP_MD_CTX *hash;
    bool disk_failed;

    bool draws_progress;
    uint64_t received, start_ns, drawn_ns;
} download;

static moe_status fail_disk(download *d, const char *action, moe_error *err)
{
    d->disk_failed = true;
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
static char *make_target(const char *repo, const char *path)
{
    char *target = malloc(strlen(repo) + 3 * strlen(path) + sizeof "//resolve/main/");
    if (!target)
        return NULL;
    char *end = target + sprintf(target, "/%s/resolve/main/", repo);
    for (; *path; path++) {
        bool is_plain = strchr("-._~/0123456789", *path) || ((*path | 32) >= 'a' && (*path | 32) <= 'z');
        end += sprintf(end, is_plain ? "%c" : "%%%02X", (unsigned char)*path);
    }
    return target;
}

/* Reconnects for as long as that gets further. */
static moe_status receive(download *d, moe_hub_client *h, const char *target, moe_error *err)
{
    uint64_t furthest = d->done;
    d->start_ns = moe_now_ns();
    for (int idle = 0;;) {
        moe_status st = moe_hub_client_get(h, target, d->file->path, d->done, store, d, err);
        if (st != MOE_OK && (st != MOE_ESYSTEM || d->disk_failed))
            return st;
        if (d->done == d->file->bytes)
            return MOE_OK;
        idle = d->done > furthest ? 0 : idle + 1;
        furthest = d->done > furthest ? d->done : furthest;
        if (idle == MAX_IDLE_ATTEMPTS) {
            moe_error cause = *err;
            if (st == MOE_OK)
                moe_error_set(&cause, "%s: the hub sends fewer bytes than it lists", d->file->path);
            return moe_fail(err, MOE_ESYSTEM, "%s; run the command again to resume", cause.message);
        }
        usleep(PAUSE_US * idle * idle);
    }
}

static moe_status complete(download *d, moe_hub_client *h, const char *repo, moe_error *err)
{
    uint64_t missing = d->file->bytes - d->done;
    struct statvfs disk;
    if (fstatvfs(d->fd, &disk) == 0 && disk.f_blocks && disk.f_bavail * disk.f_frsize < missing)
        return moe_fail(err, MOE_ESYSTEM, "%s: needs %.2f GB, but its disk has %.2f GB free; --cache-dir names another",
                        d->path, missing * 1e-9, disk.f_bavail * disk.f_frsize * 1e-9);
    char *target = make_target(repo, d->file->path);
    if (!target)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    fprintf(stderr, "%s %s/%s, %.2f GB\n", d->done ? "resuming" : "downloading", repo, d->file->path,
            d->file->bytes * 1e-9);
    moe_status st = receive(d, h, target, err);
    free(target);
    return st;
}

static moe_status fetch_part(download *d, moe_hub_client *h, const char *repo, const char *path, moe_error *err)
{
    d->fd = open(d->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (d->fd < 0)
        return fail_disk(d, "create", err);
    MOE_TRY(read_existing(d, err));
    if (d->done < d->file->bytes)
        MOE_TRY(complete(d, h, repo, err));
    if (!is_right(d)) {
        unlink(d->path);
        return moe_fail(err, MOE_EINPUT,
                        "%s: the download does not match the hub's SHA-256 checksum and was removed; try again",
                        d->file->path);
    }
    return fsync(d->fd) || rename(d->path, path) ? fail_disk(d, "finish", err) : MOE_OK;
}

static bool is_present(download *d)
{
    moe_error ignored;
    d->fd = open(d->path, O_RDONLY | O_CLOEXEC);
    if (d->fd < 0)
        return false;
    bool right = read_existing(d, &ignored) == MOE_OK && is_right(d);
    close(d->fd);
    d->fd = -1;
    d->disk_failed = false;
    return right;
}

moe_status moe_hub_download(moe_hub_client *h, const char *repo, const moe_hub_file *file, const char *path,
                            moe_error *err)
{
    /* With the checksum in its name, a part of one upload is never continued with another. */
    char part[PATH_MAX + 32];
    snprintf(part, sizeof part, "%s.%.8s.part", path, file->sha256 ? file->sha256 : "git");
    download d = {
        .file = file, .path = path, .fd = -1, .hash = EVP_MD_CTX_new(), .draws_progress = isatty(STDERR_FILENO)};
    moe_status st = d.hash ? MOE_OK : moe_fail(err, MOE_ENOMEM, "out of memory");
    if (st == MOE_OK && !is_present(&d)) {
        unlink(path); /* An outdated part must not pass for one of the new model. */
        d.path = part;
        st = fetch_part(&d, h, repo, path, err);
    }
    end_progress(&d);
    if (d.fd >= 0)
        close(d.fd);
    EVP_MD_CTX_free(d.hash);
    return st;
}
