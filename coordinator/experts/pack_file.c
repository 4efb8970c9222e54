/* Finds a pack and judges whether it fits a model. */
#include "coordinator/experts/pack_file.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/memory.h"
#include "kernels/pack.h"
#include "shm/slots.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

moe_status moe_pack_path(const char *folder, const char *model_path, char path[PATH_MAX], moe_error *err)
{
    char real[PATH_MAX], name[160];
    if (!realpath(model_path, real))
        return moe_fail(err, MOE_ESYSTEM, "%s: %s", model_path, strerror(errno));
    snprintf(name, sizeof name, "%.128s-%016" PRIx64 ".pack", strrchr(real, '/') + 1,
             (uint64_t)XXH3_64bits(real, strlen(real)));
    return moe_cache_path(folder, name, path, err);
}

static void mix(uint64_t *id, uint64_t a, uint64_t b)
{
    *id = XXH3_64bits((uint64_t[]){*id, a, b}, 3 * sizeof *id);
}

/* Hashing all weights would cost what a pack saves. The samples tell apart two files that were given the same date. */
static moe_status identify(const moe_experts *e, uint64_t *id, moe_error *err)
{
    enum { SAMPLE_BYTES = 1024 };
    *id = 0;
    for (const moe_file *f = e->files; f < e->files + e->n_files; f++)
        mix(id, f->bytes, f->changed_ns);
    for (size_t i = 0; i < moe_count_places(e); i++) {
        const moe_expert_source *m = moe_source_at(e, i);
        mix(id, m->row_bytes, m->rows);
        mix(id, m->rows ? moe_types[m->type].gguf_id : 0, e->places[i].offset);
        if (m->rows && i / MOE_EXPERT_MATRICES % e->n_experts == 0) {
            uint8_t sample[SAMPLE_BYTES];
            size_t bytes = m->rows * m->row_bytes < SAMPLE_BYTES ? m->rows * m->row_bytes : SAMPLE_BYTES;
            MOE_TRY(moe_read_at(e->places[i].fd, e->path, e->places[i].offset, bytes, sample, err));
            mix(id, XXH3_64bits(sample, bytes), bytes);
        }
    }
    return MOE_OK;
}

static uint64_t checksum_of(const moe_pack_header *h)
{
    return XXH3_64bits(h, offsetof(moe_pack_header, checksum));
}

moe_status moe_pack_lay_out(const moe_experts *e, int fd, moe_pack_header *header, moe_place *places, moe_error *err)
{
    uint64_t offset = MOE_READ_ALIGNMENT, sums_bytes = 0;
    for (size_t i = 0; i < moe_count_places(e); i++) {
        const moe_expert_source *m = moe_source_at(e, i);
        size_t groups = (m->rows + MOE_GROUP_ROWS - 1) / MOE_GROUP_ROWS;
        places[i] = (moe_place){fd, offset, sums_bytes};
        offset += moe_round_up(groups * MOE_GROUP_ROWS * m->row_bytes, MOE_READ_ALIGNMENT);
        sums_bytes += groups * sizeof(uint32_t);
    }
    for (size_t i = 0; i < moe_count_places(e); i++)
        places[i].sums_offset += offset;
    *header = (moe_pack_header){"MOERUNPK", MOE_PACK_VERSION, MOE_PACK_LAYOUT, offset + sums_bytes, offset, 0, 0};
    MOE_TRY(identify(e, &header->model_id, err));
    header->checksum = checksum_of(header);
    return MOE_OK;
}

static moe_status judge(const moe_open_pack *pack, const char *path, moe_error *err)
{
    moe_pack_header want = pack->header, got = {0};
    uint64_t bytes = pack->file.bytes;
    if (bytes >= sizeof got)
        MOE_TRY(moe_read_at(pack->file.fd, path, 0, sizeof got, &got, err));
    bool ours = memcmp(got.magic, want.magic, sizeof got.magic) == 0;
    const char *flaw = ours && (got.version != want.version || got.layout != want.layout)
                           ? "from another version of moerun"
                       : !ours || got.checksum != checksum_of(&got) ? "damaged"
                       : got.checksum != want.checksum              ? "stale, since the model has changed"
                       : bytes != want.bytes                        ? "incomplete"
                                                                    : NULL;
    return flaw ? moe_fail(err, MOE_EINPUT, "%s: %s", path, flaw) : MOE_OK;
}

moe_status moe_pack_open(const moe_experts *e, const char *path, moe_open_pack *pack, moe_place *places, moe_error *err)
{
    pack->file.fd = -1;
    if (access(path, F_OK))
        return MOE_OK;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO in its place must not hang the start */
    if (fd < 0)
        return moe_fail(err, MOE_ESYSTEM, "%s: %s", path, strerror(errno));
    fcntl(fd, F_SETFL, 0);
    pack->file = moe_file_now(fd);
    moe_status st = moe_pack_lay_out(e, fd, &pack->header, places, err);
    if (st == MOE_OK)
        st = judge(pack, path, err);
    if (st != MOE_OK) {
        close(fd);
        pack->file.fd = -1;
    }
    return st;
}

moe_status moe_pack_check(moe_open_pack *pack, const char *path, bool *touched, moe_error *err)
{
    moe_file now = moe_file_now(pack->file.fd), *then = &pack->file;
    *touched = now.bytes != then->bytes || now.changed_ns != then->changed_ns || now.touched_ns != then->touched_ns;
    if (!*touched)
        return MOE_OK;
    then->touched_ns = now.touched_ns;
    MOE_TRY(moe_file_check(then, path, err));
    return judge(pack, path, err); /* another model's pack would agree with its own checksums */
}
