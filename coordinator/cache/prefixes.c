#include "coordinator/cache/prefixes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

int moe_common_length(const int32_t *a, const int32_t *b, int most)
{
    enum { STRIDE = 64 };
    int n = 0;
    while (n + STRIDE <= most && memcmp(a + n, b + n, STRIDE * sizeof *a) == 0)
        n += STRIDE;
    while (n < most && a[n] == b[n])
        n++;
    return n;
}

static int common_length(const moe_prefix *entry, const int32_t *ids, int count)
{
    return moe_common_length(entry->ids, ids, MIN(count, moe_sequence_length(entry->sequence)));
}

moe_prefix_match moe_prefixes_find(const moe_prefixes *p, const int32_t *ids, int count)
{
    moe_prefix_match best = {0};
    for (int i = p->count - 1; i >= 0; i--) {
        const moe_prefix *entry = &p->entries[i];
        int common = common_length(entry, ids, count);
        best.common = MAX(best.common, common);
        if (common > best.usable && common >= moe_sequence_earliest(entry->sequence)) {
            best.sequence = entry->sequence;
            best.usable = common;
        }
    }
    return best;
}

static moe_prefix take_out(moe_prefixes *p, int index)
{
    moe_prefix entry = p->entries[index];
    memmove(&p->entries[index], &p->entries[index + 1], (--p->count - index) * sizeof entry);
    return entry;
}

static void drop(moe_prefix entry)
{
    moe_sequence_close(entry.sequence);
    free(entry.ids);
}

void moe_prefixes_touch(moe_prefixes *p, const moe_sequence *sequence)
{
    for (int i = 0; i < p->count; i++) {
        if (p->entries[i].sequence == sequence) {
            moe_prefix entry = take_out(p, i);
            p->entries[p->count++] = entry;
            return;
        }
    }
}

/* Whether `a` serves every length that `b` does. */
static bool covers(const moe_prefix *a, const moe_prefix *b)
{
    int length = moe_sequence_length(b->sequence);
    return moe_sequence_earliest(a->sequence) <= moe_sequence_earliest(b->sequence) &&
           common_length(a, b->ids, length) == length;
}

void moe_prefixes_keep(moe_prefixes *p, moe_sequence *sequence, const int32_t *ids)
{
    size_t bytes = moe_sequence_length(sequence) * sizeof *ids;
    moe_prefix entry = {sequence, bytes ? malloc(bytes) : NULL};
    if (!entry.ids) {
        drop(entry);
        return;
    }
    memcpy(entry.ids, ids, bytes);
    moe_sequence_slide(sequence);
    for (int i = p->count - 1; i >= 0; i--) {
        if (covers(&p->entries[i], &entry)) {
            drop(entry);
            entry = take_out(p, i);
        } else if (covers(&entry, &p->entries[i])) {
            drop(take_out(p, i));
        }
    }
    if (p->count == MOE_MAX_PREFIXES)
        moe_prefixes_evict(p);
    p->entries[p->count++] = entry;
}

bool moe_prefixes_evict(moe_prefixes *p)
{
    if (!p->count)
        return false;
    drop(take_out(p, 0));
    return true;
}
