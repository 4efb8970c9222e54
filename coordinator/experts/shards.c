#include "coordinator/experts/shards.h"

#include "coordinator/experts/state.h"
#include "kernels/pack.h"

#include <stdlib.h>

struct moe_shards {
    const moe_pool *pool;
    moe_mapping segments[MOE_MAX_WORKERS];
};

moe_status moe_shards_open(const moe_pool *pool, moe_shards **out, moe_error *err)
{
    *out = NULL;
    if (pool->x->resident_share < 1 || pool->pack.file.fd >= 0)
        return MOE_OK;
    moe_shards *s = *out = calloc(1, sizeof *s);
    if (!s)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    s->pool = pool;
    for (int w = 0; w < pool->n_shards; w++)
        if (pool->layouts[w].n_slots)
            MOE_TRY(
                moe_map(pool->x->workers[w].shard_fd, 0, moe_segment_bytes(&pool->layouts[w]), &s->segments[w], err));
    return MOE_OK;
}

void moe_shards_close(moe_shards *s)
{
    for (int w = 0; s && w < MOE_MAX_WORKERS; w++)
        moe_unmap(&s->segments[w]);
    free(s);
}

moe_mapping moe_shards_memory(const moe_shards *s, int worker)
{
    return (moe_mapping){s->segments[worker].data, s->segments[worker].data ? s->pool->layouts[worker].bytes : 0};
}

int moe_shards_held(const moe_shards *s)
{
    return s->pool->config.n_held;
}

/* A worker that loads its whole shard fills each class in the order of layers and experts. The labels confirm that. */
static const uint8_t *find_half(const moe_shards *s, int w, int layer, int half, int first, int count)
{
    const moe_slot_layout *layout = &s->pool->layouts[w];
    const moe_slot_class *c = &layout->classes[layout->class_of[layer][half]];
    const _Atomic int32_t *labels = (const _Atomic int32_t *)(s->segments[w].data + layout->bytes) + c->first_slot;
    int slot = first, held = moe_shards_held(s);
    for (int earlier = 0; earlier < layer; earlier++)
        slot += layout->class_of[earlier][half] == layout->class_of[layer][half] ? held : 0;
    for (int i = 0; i < count; i++)
        if (labels[slot + i] != (layer * held + first + i) * MOE_HALVES + half + 1)
            return NULL;
    return s->segments[w].data + c->offset + slot * c->slot_bytes;
}

int moe_shards_find(const moe_shards *s, int layer, int first, int count, moe_shard_rows *out)
{
    const moe_pool *p = s->pool;
    const moe_layer_source *layers = p->config.experts.layers;
    int n = 0;
    for (int w = 0; w < p->n_shards && first + count <= moe_shards_held(s); w++) {
        for (int i = 0; i < MOE_EXPERT_MATRICES; i++) {
            const moe_expert_source *m = &layers[layer].matrices[i];
            moe_row_share rows = moe_portion_rows(p->x->workers[w].portion, layers, layer, i);
            int half = i == MOE_DOWN;
            if (!rows.count)
                continue;
            const uint8_t *slot = find_half(s, w, layer, half, first, count);
            if (!slot)
                return 0;
            out[n++] = (moe_shard_rows){i, moe_packed_bytes(m->type, rows.first, m->cols),
                                        slot + (i == MOE_UP ? moe_region_bytes(m - 1, rows.count) : 0),
                                        moe_packed_bytes(m->type, rows.count, m->cols),
                                        p->layouts[w].classes[p->layouts[w].class_of[layer][half]].slot_bytes};
        }
    }
    return n;
}
