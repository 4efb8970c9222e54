/* Writes a pack. It has no name until it is whole and on the disk, so no failure or kill leaves anything behind. */
#include "coordinator/experts/pack_file.h"

#include "base/file.h"
#include "base/folder.h"
#include "kernels/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* The page cache holds a file in pieces no larger than its writes, and maps the largest as huge pages. */
enum { WRITE_BYTES = 8 << 20 };

typedef struct {
    const moe_experts *experts;
    const char *path;
    char temporary[PATH_MAX + 32];
    int fd;
    bool named; /* the file exists under the path `temporary` */
    moe_pack_header header;
    moe_place *places;
    uint32_t *sums;
    uint8_t *rows, *pending; /* one group as the model has it; what follows `written` */
    uint64_t written;
    size_t pending_bytes;
} writer;

static moe_status cannot_write(const writer *w, int cause, moe_error *err)
{
    return moe_fail(err, MOE_ESYSTEM, "%s: cannot write %.0f MiB: %s; choose another place with --cache-dir", w->path,
                    1 + w->header.bytes * 0x1p-20, strerror(cause));
}

static moe_status create(writer *w, moe_error *err)
{
    MOE_TRY(moe_make_parents(w->path, err));
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", w->path);
    *strrchr(folder, '/') = '\0';
    unsigned random = getpid();
    if (getrandom(&random, sizeof random, 0) < 0)
        return cannot_write(w, errno, err);
    snprintf(w->temporary, sizeof w->temporary, "%s.%08x.partial", w->path, random);
    w->fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (w->fd < 0) { /* some network file systems cannot do without a name */
        w->fd = open(w->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
        w->named = w->fd >= 0;
    }
    if (w->fd < 0 || (fallocate(w->fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)w->header.bytes) && errno != EOPNOTSUPP))
        return cannot_write(w, errno, err);
    return MOE_OK;
}

static moe_status write_all(writer *w, const void *data, size_t bytes, moe_error *err)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t put = write(w->fd, (const uint8_t *)data + done, bytes - done);
        if (put < 0 && errno != EINTR)
            return cannot_write(w, errno, err);
        done += put > 0 ? put : 0;
    }
    w->written += bytes;
    return MOE_OK;
}

static void pad_to(writer *w, uint64_t offset)
{
    memset(w->pending + w->pending_bytes, 0, offset - w->written - w->pending_bytes);
    w->pending_bytes = offset - w->written;
}

static moe_status write_matrix(writer *w, size_t i, moe_error *err)
{
    const moe_expert_source *m = moe_source_at(w->experts, i);
    moe_place from = w->experts->places[i], to = w->places[i];
    uint32_t *sum = w->sums + (to.sums_offset - w->header.sums_offset) / sizeof *sum;
    pad_to(w, to.offset);
    for (int row = 0; row < m->rows; row += MOE_GROUP_ROWS) {
        int rows = m->rows - row < MOE_GROUP_ROWS ? m->rows - row : MOE_GROUP_ROWS;
        MOE_TRY(moe_read_at(from.fd, w->experts->path, from.offset + row * m->row_bytes, rows * m->row_bytes, w->rows,
                            err));
        uint8_t *group = w->pending + w->pending_bytes;
        moe_pack(m->type, w->rows, rows, m->cols, group);
        *sum++ = moe_group_checksum(group, MOE_GROUP_ROWS * m->row_bytes, to.offset + row * m->row_bytes);
        for (w->pending_bytes += MOE_GROUP_ROWS * m->row_bytes; w->pending_bytes >= WRITE_BYTES;) {
            MOE_TRY(write_all(w, w->pending, WRITE_BYTES, err));
            memmove(w->pending, w->pending + WRITE_BYTES, w->pending_bytes -= WRITE_BYTES);
        }
    }
    return MOE_OK;
}

static moe_status publish(writer *w, moe_error *err)
{
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", w->fd);
    if (fsync(w->fd) || (!w->named && linkat(AT_FDCWD, self, AT_FDCWD, w->temporary, AT_SYMLINK_FOLLOW)))
        return cannot_write(w, errno, err);
    w->named = rename(w->temporary, w->path) != 0;
    return w->named ? cannot_write(w, errno, err) : MOE_OK;
}

static moe_status write_pack(writer *w, void (*on_progress)(uint64_t done, uint64_t total), moe_error *err)
{
    const moe_experts *e = w->experts;
    MOE_TRY(moe_pack_lay_out(e, -1, &w->header, w->places, err));
    size_t row_bytes = 1, sums_bytes = w->header.bytes - w->header.sums_offset;
    for (size_t i = 0; i < moe_count_places(e); i++)
        row_bytes = moe_source_at(e, i)->row_bytes > row_bytes ? moe_source_at(e, i)->row_bytes : row_bytes;
    w->sums = malloc(sums_bytes);
    w->rows = malloc(MOE_GROUP_ROWS * row_bytes);
    w->pending = malloc(2 * WRITE_BYTES + MOE_GROUP_ROWS * row_bytes);
    if (!w->sums || !w->rows || !w->pending)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    MOE_TRY(create(w, err));
    memcpy(w->pending, &w->header, w->pending_bytes = sizeof w->header);
    for (size_t i = 0; i < moe_count_places(e); i++) {
        MOE_TRY(write_matrix(w, i, err));
        if (on_progress)
            on_progress(w->written, w->header.bytes);
    }
    pad_to(w, w->header.sums_offset);
    MOE_TRY(write_all(w, w->pending, w->pending_bytes, err));
    MOE_TRY(write_all(w, w->sums, sums_bytes, err));
    for (const moe_file *f = e->files; f < e->files + e->n_files; f++)
        MOE_TRY(moe_file_check(f, e->path, err));
    return publish(w, err);
}

moe_status moe_pack_write(const moe_experts *e, const char *path, void (*on_progress)(uint64_t done, uint64_t total),
                          uint64_t *bytes, moe_error *err)
{
    writer w = {.experts = e, .path = path, .fd = -1, .places = calloc(moe_count_places(e), sizeof *w.places)};
    moe_status st = w.places ? write_pack(&w, on_progress, err) : moe_fail(err, MOE_ENOMEM, "out of memory");
    *bytes = w.written;
    if (w.named)
        unlink(w.temporary);
    if (w.fd >= 0)
        close(w.fd);
    free(w.places);
    free(w.sums);
    free(w.rows);
    free(w.pending);
    return st;
}
