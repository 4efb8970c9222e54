#include "base/memory.h"

#include <errno.h>
#include <limits.h>
#include <numaif.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* since Linux 6.1 */
#endif
#ifndef MFD_NOEXEC_SEAL
#define MFD_NOEXEC_SEAL 8U /* since Linux 6.3, where vm.memfd_noexec can demand it */
#endif

enum { MAX_NODES = 1024 };

moe_status moe_segment_create(const char *name, size_t bytes, int *fd, moe_error *err)
{
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_NOEXEC_SEAL);
    if (*fd < 0 && errno == EINVAL)
        *fd = memfd_create(name, MFD_CLOEXEC);
    if (*fd >= 0 && ftruncate(*fd, (off_t)bytes) == 0)
        return MOE_OK;
    int cause = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    return moe_fail(err, MOE_ESYSTEM, "cannot create %zu bytes of shared memory: %s%s", bytes, strerror(cause),
                    cause == EFBIG ? "; raise ulimit -f" : "");
}

moe_status moe_map(int fd, uint64_t offset, size_t bytes, moe_mapping *out, moe_error *err)
{
    *out = (moe_mapping){0};
    bytes = moe_round_up(bytes ? bytes : 1, sysconf(_SC_PAGESIZE));
    int private = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uint8_t *room = mmap(NULL, bytes + MOE_HUGE_PAGE, PROT_READ | PROT_WRITE, private, -1, 0);
    if (room != MAP_FAILED) {
        size_t lead = -(uintptr_t)room % MOE_HUGE_PAGE;
        if (lead)
            munmap(room, lead);
        munmap(room + lead + bytes, MOE_HUGE_PAGE - lead);
        *out = (moe_mapping){room + lead, bytes};
        if (fd < 0)
            madvise(out->data, bytes, MADV_HUGEPAGE);
        if (fd < 0 ||
            mmap(out->data, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) != MAP_FAILED) {
            madvise(out->data, bytes, MADV_DONTDUMP); /* dumping a shard would hold up the worker's replacement */
            return MOE_OK;
        }
    }
    moe_error_set(err, "cannot map %zu MiB of memory: %s", (bytes >> 20) + 1, strerror(errno));
    moe_unmap(out);
    return MOE_ENOMEM;
}

void moe_unmap(moe_mapping *m)
{
    if (m->data)
        munmap(m->data, m->bytes);
    *m = (moe_mapping){0};
}

/* mbind ignores shared mappings of ordinary files, but a memfd keeps the policy, for every process that maps it. */
static int set_policy(const moe_mapping *m, int policy, const moe_node *nodes, int n_nodes)
{
    enum { WORD_BITS = sizeof(unsigned long) * CHAR_BIT };
    unsigned long mask[MAX_NODES / WORD_BITS] = {0};
    for (const moe_node *node = nodes; node < nodes + n_nodes; node++) {
        if (node->bind_to < 0 || node->bind_to >= MAX_NODES)
            return 0;
        mask[node->bind_to / WORD_BITS] |= 1UL << node->bind_to % WORD_BITS;
    }
    return mbind(m->data, m->bytes, policy, mask, MAX_NODES + 1, 0) ? errno : 0;
}

/* Preferred, not strict: a full node spills to its neighbour instead of waking the OOM killer. */
int moe_bind(const moe_mapping *m, int node)
{
    return set_policy(m, MPOL_PREFERRED, &(moe_node){.bind_to = node}, 1);
}

void moe_interleave(const moe_mapping *m, const moe_affinity *affinity)
{
    if (affinity->n_nodes > 1)
        set_policy(m, MPOL_INTERLEAVE, affinity->nodes, affinity->n_nodes);
}

/*
 * MADV_COLLAPSE ignores the policy, and puts a huge page on the node of the small pages that it replaces.
 * MPOL_INTERLEAVE would give the first of those, which moe_commit_huge touches, the same node in every huge page.
 */
void moe_interleave_segment(const moe_mapping *m, const moe_affinity *affinity)
{
    for (size_t at = 0; affinity->n_nodes > 1 && at < m->bytes; at += MOE_HUGE_PAGE)
        moe_bind(&(moe_mapping){m->data + at, at + MOE_HUGE_PAGE < m->bytes ? MOE_HUGE_PAGE : m->bytes - at},
                 affinity->nodes[at / MOE_HUGE_PAGE % affinity->n_nodes].bind_to);
}

int moe_node_of(const void *address)
{
    int node;
    return get_mempolicy(&node, NULL, 0, (void *)address, MPOL_F_NODE | MPOL_F_ADDR) ? -1 : node;
}

void moe_commit_huge(const moe_mapping *m, size_t offset, size_t bytes)
{
    for (size_t at = offset / MOE_HUGE_PAGE * MOE_HUGE_PAGE; at < offset + bytes && at + MOE_HUGE_PAGE <= m->bytes;
         at += MOE_HUGE_PAGE) {
        madvise(m->data + at, 1, MADV_POPULATE_READ); /* the kernel collapses only a range that holds a page */
        if (madvise(m->data + at, MOE_HUGE_PAGE, MADV_COLLAPSE))
            madvise(m->data + at, MOE_HUGE_PAGE, MADV_POPULATE_WRITE);
    }
}

void moe_discard(const moe_mapping *m, size_t offset, size_t bytes)
{
    size_t page = sysconf(_SC_PAGESIZE), first = moe_round_up((uintptr_t)m->data + offset, page) - (uintptr_t)m->data;
    size_t length = offset + bytes > first ? (offset + bytes - first) / page * page : 0;
    if (length && madvise(m->data + first, length, MADV_REMOVE)) /* which only a segment accepts */
        madvise(m->data + first, length, MADV_DONTNEED);
}

uint64_t moe_segment_used_bytes(int fd)
{
    struct stat s;
    return fstat(fd, &s) ? 0 : (uint64_t)s.st_blocks * 512;
}
