/* Attention over the cache: where a layer's chunks lie, and how they are shared out among threads. */
#include "coordinator/forward/state.h"

#include <math.h>

enum {
    /* Query heads, over all its tokens, that a block aims at: each chunk is then fetched once for that many. */
    BLOCK_QUERIES = 64,
    MAX_QUERIES = MOE_MAX_HEADS + BLOCK_QUERIES,
    /* With fewer tasks than this for each thread, a task is cut into runs of chunks. */
    TASKS_PER_THREAD = 2,
    /* If threads are still idle then, a KV head's queries are halved, down to this many. */
    LEAST_GROUP = 8,
    /* With no more rows than this for each sequence, reading the cache is the cost, so each node reads its own pages.
     */
    LOCAL_ROWS = 16,
    /* Partial results that a thread claims at a time. */
    FOLD_GRAIN = 32,
};

static int block_tokens(int group)
{
    return (BLOCK_QUERIES + group - 1) / group;
}

/* A block's partial results, its queries, and a transposed chunk. */
size_t moe_attention_scratch_floats(const moe_config *c)
{
    size_t transposed = c->latent.rank ? moe_key_bytes(moe_kv_shape_of(c, 0, MOE_KV_F16)) / sizeof(float) : 0;
    return (moe_partial_floats(MOE_MAX_HEAD) + MOE_QUERY_STRIDE) * (c->heads + BLOCK_QUERIES) + transposed;
}

static moe_kv_shape kv_shape(const moe_runtime *e)
{
    return moe_kv_shape_of(&e->model->config, e->layer, e->settings.kv_type);
}

static uint8_t *chunk_of(const moe_runtime *e, const moe_sequence *s, int chunk, int kv_head)
{
    return moe_sequence_page(s, chunk) + e->offsets[e->layer] + kv_head * moe_chunk_bytes(kv_shape(e));
}

void moe_rotate(const moe_runtime *e, float *head, int row)
{
    int rope = moe_layer_shape(e)->rope, pairs = e->model->ropes[rope].pairs;
    const float *angles = moe_row_of(e->angles[rope], row);
    e->kernels.vector.rotate(head, angles, angles + pairs, pairs, e->model->config.ropes[rope].adjacent);
}

void moe_store_kv(const moe_runtime *e, int row, int kv_head, const float *key, const float *value)
{
    const moe_row *r = &e->rows[row];
    e->kernels.attention.store(kv_shape(e), chunk_of(e, r->sequence, r->position / MOE_CHUNK, kv_head),
                               r->position % MOE_CHUNK, key, value);
}

/* A task is one block's queries in one group of heads. All heads of a group read the same KV head. */
typedef struct {
    moe_runtime *engine;
    moe_kv_shape shape;
    size_t partial_floats;
    int groups, group_heads;
    int n_blocks, n_sequences;
    int runs;   /* into which a block's chunks are cut, or those of them that lie in one node */
    bool apart; /* each chunk keeps a partial result of its own */
} plan;

static const moe_row *live_row(const moe_runtime *e, int row)
{
    return &e->rows[e->live[row]];
}

static int first_seen(const moe_runtime *e, int position)
{
    int window = moe_layer_shape(e)->window;
    return window && position >= window ? position - window + 1 : 0;
}

/* Returns the chunks that the live rows see, added up. */
static size_t make_blocks(plan *p)
{
    moe_runtime *e = p->engine;
    moe_query_block *b = NULL;
    size_t partials = 0, position_bytes = moe_chunk_bytes(p->shape) / MOE_CHUNK * moe_layer_shape(e)->kv_heads;
    uint64_t position_macs = (uint64_t)e->model->config.heads * (p->shape.head + moe_value_head(p->shape));
    for (int row = 0; row < e->n_live; row++) {
        const moe_row *r = live_row(e, row);
        int first = first_seen(e, r->position), seen = r->position + 1 - first;
        int first_chunk = first / MOE_CHUNK, chunks = r->position / MOE_CHUNK + 1 - first_chunk;
        if (!b || b->count == block_tokens(p->group_heads) || b->first_chunk != first_chunk || b->chunks != chunks ||
            live_row(e, b->first)->sequence != r->sequence) {
            b = &e->blocks[p->n_blocks++];
            *b = (moe_query_block){row, 0, first_chunk, chunks, partials};
        }
        b->count++;
        partials += chunks;
        e->profile->macs[MOE_PHASE_ATTENTION] += seen * position_macs;
        if (row + 1 == e->n_live || live_row(e, row + 1)->sequence != r->sequence) {
            e->profile->bytes[MOE_PHASE_ATTENTION] += seen * position_bytes;
            p->n_sequences++;
        }
    }
    return partials;
}

/* [block][group][chunk][query]. Here and below, `chunk` counts from the block's first. */
static float *chunk_partials(const plan *p, const moe_query_block *b, int group, int chunk)
{
    size_t tokens = b->first_partial * p->groups + ((size_t)group * b->chunks + chunk) * b->count;
    return (float *)p->engine->chunk_partials.data + tokens * p->group_heads * p->partial_floats;
}

static int head_of(const plan *p, int group, int query)
{
    return group * p->group_heads + query % p->group_heads;
}

static float *query_of(const plan *p, const moe_query_block *b, int group, int query)
{
    return moe_row_of(p->engine->queries, b->first + query / p->group_heads) + head_of(p, group, query) * p->shape.head;
}

static void finish_query(const plan *p, const moe_query_block *b, int group, int query, const float *partial)
{
    const float *sinks = moe_current_layer(p->engine)->sinks;
    p->engine->kernels.attention.finish(moe_value_head(p->shape), partial,
                                        sinks ? sinks[head_of(p, group, query)] : -INFINITY,
                                        query_of(p, b, group, query));
}

static void attend_chunks(const plan *p, const moe_query_block *b, int group, int from, int to, int step, int core)
{
    const moe_runtime *e = p->engine;
    int rows = b->count * p->group_heads, kv_head = group * moe_layer_shape(e)->kv_heads / p->groups;
    int starts[MAX_QUERIES], ends[MAX_QUERIES], from_zero[MAX_QUERIES], to_end[MAX_QUERIES];
    float *partials = moe_row_of(e->attention_scratch, core), *queries = partials + rows * p->partial_floats;
    for (int i = 0; i < rows; i++) {
        int position = live_row(e, b->first + i / p->group_heads)->position;
        e->kernels.vector.scale((float)e->model->config.attention_scale, query_of(p, b, group, i), p->shape.head,
                                queries + i * MOE_QUERY_STRIDE);
        starts[i] = first_seen(e, position) % MOE_CHUNK;
        ends[i] = position % MOE_CHUNK + 1;
        from_zero[i] = 0;
        to_end[i] = MOE_CHUNK;
    }
    const moe_sequence *s = live_row(e, b->first)->sequence;
    int first = first_seen(e, live_row(e, b->first)->position), last = live_row(e, b->first + b->count - 1)->position;
    for (int chunk = from; chunk < to; chunk += step) {
        int positions = (chunk + 1 < b->chunks ? MOE_CHUNK : last % MOE_CHUNK + 1) - (chunk ? 0 : first % MOE_CHUNK);
        moe_count_read(e->profile, &e->affinity, core, MOE_READ_KV, moe_sequence_node(s, b->first_chunk + chunk),
                       moe_chunk_bytes(p->shape) / MOE_CHUNK * positions);
        e->kernels.attention.attend(&(moe_attend){
            .shape = p->shape,
            .chunk = chunk_of(e, s, b->first_chunk + chunk, kv_head),
            .next = chunk + step < to ? chunk_of(e, s, b->first_chunk + chunk + step, kv_head) : NULL,
            .queries = queries,
            .starts = chunk ? from_zero : starts,
            .ends = chunk + 1 < b->chunks ? to_end : ends,
            .rows = rows,
            .partials = p->apart ? chunk_partials(p, b, group, chunk) : partials,
            .fold = !p->apart && chunk > 0,
            .transposed = queries + rows * MOE_QUERY_STRIDE,
        });
    }
    for (int i = 0; !p->apart && i < rows; i++)
        finish_query(p, b, group, i, partials + i * p->partial_floats);
}

/* Tasks go group by group, so that threads share a head's chunks in cache, and the longest blocks come first. */
static const moe_query_block *block_of(const plan *p, int task)
{
    return &p->engine->blocks[p->n_blocks - 1 - task / p->runs % p->n_blocks];
}

/* One run of the chunks `first`, `first + step` and so on. */
static void attend_run(const plan *p, int task, int first, int step, int core)
{
    const moe_query_block *b = block_of(p, task);
    int64_t run = task % p->runs, chunks = (b->chunks - first + step - 1) / step;
    int from = first + (int)(chunks * run / p->runs) * step, to = first + (int)(chunks * (run + 1) / p->runs) * step;
    if (from < to)
        attend_chunks(p, b, task / p->runs / p->n_blocks, from, to, step, core);
}

static void attend_anywhere(void *context, int task, int core)
{
    attend_run(context, task, 0, 1, core);
}

static void attend_at_home(void *context, int node, int task, int core)
{
    const plan *p = context;
    const moe_query_block *b = block_of(p, task);
    int n = p->engine->affinity.n_nodes,
        first_node = moe_sequence_node(live_row(p->engine, b->first)->sequence, b->first_chunk);
    attend_run(p, task, (node - first_node + n) % n, n, core);
}

/* A task is one head of a block. */
static void fold_chunks(void *context, int task, int core)
{
    (void)core;
    const plan *p = context;
    const moe_query_block *b = &p->engine->blocks[task / p->group_heads / p->groups];
    int group = task / p->group_heads % p->groups;
    for (int query = task % p->group_heads; query < b->count * p->group_heads; query += p->group_heads) {
        float *left = chunk_partials(p, b, group, 0) + query * p->partial_floats;
        for (int chunk = 1; chunk < b->chunks; chunk++)
            p->engine->kernels.attention.fold(moe_value_head(p->shape), left,
                                              chunk_partials(p, b, group, chunk) + query * p->partial_floats);
        finish_query(p, b, group, query, left);
    }
}

static moe_status make_room_for_partials(moe_runtime *e, size_t bytes, moe_error *err)
{
    if (bytes <= e->chunk_partials.bytes)
        return MOE_OK;
    moe_unmap(&e->chunk_partials);
    MOE_TRY(moe_map(-1, 0, 2 * bytes, &e->chunk_partials, err));
    return moe_budget_reserve(e, 0, err);
}

moe_status moe_attend_cache(moe_runtime *e, moe_error *err)
{
    int heads = e->model->config.heads, kv_heads = moe_layer_shape(e)->kv_heads, threads = e->affinity.n_cores;
    plan p = {.engine = e,
              .shape = kv_shape(e),
              .partial_floats = moe_partial_floats(moe_value_head(kv_shape(e))),
              .groups = kv_heads,
              .group_heads = heads / kv_heads,
              .runs = 1};
    size_t bytes = make_blocks(&p) * heads * p.partial_floats * sizeof(float);
    if (!p.n_blocks)
        return MOE_OK;
    int chunks = e->blocks[p.n_blocks - 1].chunks, nodes = e->affinity.n_nodes, counts[MOE_MAX_NODES];
    while ((int64_t)p.n_blocks * p.groups * chunks < threads && p.group_heads % (2 * LEAST_GROUP) == 0) {
        p.groups *= 2;
        p.group_heads /= 2;
    }
    bool at_home = nodes > 1 && e->n_live <= LOCAL_ROWS * p.n_sequences;
    int tasks = p.n_blocks * p.groups, sharers = at_home ? (threads + nodes - 1) / nodes : threads;
    if (chunks > 1 && sharers > 1 && tasks < TASKS_PER_THREAD * sharers)
        p.runs = (2 * TASKS_PER_THREAD * sharers + tasks - 1) / tasks;
    p.apart = at_home || p.runs > 1;
    MOE_TRY(make_room_for_partials(e, p.apart ? bytes : 0, err));
    for (int d = 0; d < nodes; d++)
        counts[d] = tasks * p.runs;
    if (at_home)
        moe_team_for_nodes(e->team, counts, attend_at_home, &p);
    else
        moe_team_for(e->team, tasks * p.runs, 1, attend_anywhere, &p);
    if (p.apart)
        moe_team_for(e->team, p.n_blocks * heads, 1 + FOLD_GRAIN / chunks, fold_chunks, &p);
    moe_lap(e, MOE_PHASE_ATTENTION);
    return MOE_OK;
}
