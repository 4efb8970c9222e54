/* A layer's attention: QK norm, RoPE, the cache, and the sharing out of chunks among threads. */
#include "coordinator/engine/state.h"

#include <string.h>

enum {
    /* Query heads, over all its tokens, that a block aims at: each chunk is then fetched once for that many. */
    BLOCK_QUERIES = 64,
    MAX_QUERIES = 1024,
    /* Rows whose keys share cache lines go to one thread. */
    STORE_GRAIN = 32,
    /* With fewer tasks than this for each thread, a task is cut into runs of chunks. */
    TASKS_PER_THREAD = 2,
};

static int group_size(const moe_config *c)
{
    return c->heads / c->kv_heads;
}

static int block_tokens(const moe_config *c)
{
    return (BLOCK_QUERIES + group_size(c) - 1) / group_size(c);
}

/* A block's partial results, then its queries. */
size_t moe_attention_scratch_floats(const moe_config *c)
{
    return (moe_partial_floats(c->head) + MOE_QUERY_STRIDE) * block_tokens(c) * group_size(c);
}

static uint8_t *chunk_of(const moe_engine *e, const moe_sequence *s, int chunk, int kv_head)
{
    size_t index = (size_t)e->layer * e->model->config.kv_heads + kv_head;
    return moe_sequence_page(s, chunk) + index * moe_chunk_bytes(e->kv_shape);
}

static void normalise_and_rotate(const moe_engine *e, float *x, int heads, const float *norm, int row)
{
    const moe_config *c = &e->model->config;
    const float *angles = moe_row_of(e->angles, row);
    int pairs = e->model->rope.pairs;
    if (c->qk_norm == MOE_QK_NORM_WHOLE)
        e->kernels.vector.rms_norm(x, norm, (float)c->epsilon, heads * c->head, x);
    for (float *head = x; c->qk_norm == MOE_QK_NORM_HEAD && head < x + heads * c->head; head += c->head)
        e->kernels.vector.rms_norm(head, norm, (float)c->epsilon, c->head, head);
    for (float *head = x; head < x + heads * c->head; head += c->head)
        e->kernels.vector.rotate(head, angles, angles + pairs, pairs, c->rope.adjacent);
}

static void prepare_row(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_config *c = &e->model->config;
    const moe_layer *l = moe_current_layer(e);
    const moe_row *r = &e->rows[row];
    float *keys = moe_row_of(e->keys, row), *values = moe_row_of(e->values, row);
    normalise_and_rotate(e, keys, c->kv_heads, l->key_norm, row);
    for (int h = 0; h < c->kv_heads; h++)
        e->kernels.attention.store(e->kv_shape, chunk_of(e, r->sequence, r->position / MOE_CHUNK, h),
                                   r->position % MOE_CHUNK, keys + h * c->head, values + h * c->head);
    if (row < e->n_live)
        normalise_and_rotate(e, moe_row_of(e->queries, row), c->heads, l->query_norm, e->live[row]);
}

typedef struct {
    moe_engine *engine;
    int n_blocks;
    int runs; /* into which a block's chunks are cut; above 1, each chunk keeps a partial result of its own */
} plan;

static const moe_row *live_row(const moe_engine *e, int row)
{
    return &e->rows[e->live[row]];
}

/* Returns the number of partial results that the blocks' chunks have for one KV head. */
static size_t make_blocks(plan *p)
{
    moe_engine *e = p->engine;
    const moe_config *c = &e->model->config;
    moe_query_block *b = NULL;
    size_t partials = 0;
    for (int row = 0; row < e->n_live; row++) {
        const moe_row *r = live_row(e, row);
        int chunks = r->position / MOE_CHUNK + 1;
        if (!b || b->count == block_tokens(c) || b->chunks != chunks ||
            live_row(e, b->first)->sequence != r->sequence) {
            b = &e->blocks[p->n_blocks++];
            *b = (moe_query_block){row, 0, chunks, partials};
        }
        b->count++;
        partials += (size_t)chunks * group_size(c);
        e->profile->macs[MOE_PHASE_ATTENTION] += (uint64_t)2 * (r->position + 1) * c->heads * c->head;
        if (row + 1 == e->n_live || live_row(e, row + 1)->sequence != r->sequence)
            e->profile->bytes[MOE_PHASE_ATTENTION] +=
                moe_chunk_bytes(e->kv_shape) / MOE_CHUNK * (r->position + 1) * c->kv_heads;
    }
    return partials;
}

/* [block][KV head][chunk][query] */
static float *chunk_partials(const moe_engine *e, const moe_query_block *b, int kv_head, int chunk)
{
    const moe_config *c = &e->model->config;
    size_t at = b->first_partial * c->kv_heads + ((size_t)kv_head * b->chunks + chunk) * b->count * group_size(c);
    return (float *)e->chunk_partials.data + at * moe_partial_floats(c->head);
}

/* Query `i` of a block, which attention's output replaces. */
static float *query_of(const moe_engine *e, const moe_query_block *b, int kv_head, int i)
{
    const moe_config *c = &e->model->config;
    return moe_row_of(e->queries, b->first + i / group_size(c)) +
           (kv_head * group_size(c) + i % group_size(c)) * c->head;
}

static void finish_block(const moe_engine *e, const moe_query_block *b, int kv_head, const float *partials)
{
    const moe_config *c = &e->model->config;
    for (int i = 0; i < b->count * group_size(c); i++)
        e->kernels.attention.finish(c->head, partials + i * moe_partial_floats(c->head), query_of(e, b, kv_head, i));
}

/* Tasks go head by head, so that threads share a head's chunks in cache, and the longest blocks come first. */
static void attend_run(void *context, int task, int seat)
{
    const plan *p = context;
    const moe_engine *e = p->engine;
    const moe_config *c = &e->model->config;
    int run = task % p->runs, kv_head = task / p->runs / p->n_blocks;
    const moe_query_block *b = &e->blocks[p->n_blocks - 1 - task / p->runs % p->n_blocks];
    int from = (int)((int64_t)b->chunks * run / p->runs), to = (int)((int64_t)b->chunks * (run + 1) / p->runs);
    if (from == to)
        return;

    int rows = b->count * group_size(c), whole[MAX_QUERIES], last[MAX_QUERIES];
    float *partials = moe_row_of(e->attention_scratch, seat), *queries = partials + rows * moe_partial_floats(c->head);
    for (int i = 0; i < rows; i++) {
        float *scaled = memset(queries + i * MOE_QUERY_STRIDE, 0, c->head * sizeof *scaled);
        e->kernels.vector.add_scaled(scaled, (float)c->attention_scale, query_of(e, b, kv_head, i), c->head);
        whole[i] = MOE_CHUNK;
        last[i] = live_row(e, b->first + i / group_size(c))->position % MOE_CHUNK + 1;
    }
    const moe_sequence *s = live_row(e, b->first)->sequence;
    for (int chunk = from; chunk < to; chunk++) {
        e->kernels.attention.attend(&(moe_attend){
            .shape = e->kv_shape,
            .chunk = chunk_of(e, s, chunk, kv_head),
            .next = chunk + 1 < to ? chunk_of(e, s, chunk + 1, kv_head) : NULL,
            .queries = queries,
            .lengths = chunk + 1 < b->chunks ? whole : last,
            .rows = rows,
            .partials = p->runs > 1 ? chunk_partials(e, b, kv_head, chunk) : partials,
            .fold = p->runs == 1 && chunk > 0,
        });
    }
    if (p->runs == 1)
        finish_block(e, b, kv_head, partials);
}

static void fold_chunks(void *context, int task, int seat)
{
    (void)seat;
    const plan *p = context;
    const moe_engine *e = p->engine;
    const moe_config *c = &e->model->config;
    const moe_query_block *b = &e->blocks[task % p->n_blocks];
    int kv_head = task / p->n_blocks;
    size_t stride = moe_partial_floats(c->head);
    float *left = chunk_partials(e, b, kv_head, 0);
    for (int chunk = 1; chunk < b->chunks; chunk++)
        for (int i = 0; i < b->count * group_size(c); i++)
            e->kernels.attention.fold(c->head, left + i * stride, chunk_partials(e, b, kv_head, chunk) + i * stride);
    finish_block(e, b, kv_head, left);
}

moe_status moe_attention(moe_engine *e, moe_error *err)
{
    const moe_config *c = &e->model->config;
    moe_team_for(e->team, e->n_rows, STORE_GRAIN, prepare_row, e);

    plan p = {e, 0, 1};
    size_t bytes = make_blocks(&p) * c->kv_heads * moe_partial_floats(c->head) * sizeof(float);
    int tasks = p.n_blocks * c->kv_heads, threads = e->seating.n_seats;
    if (tasks && threads > 1 && tasks < TASKS_PER_THREAD * threads && e->blocks[p.n_blocks - 1].chunks > 1)
        p.runs = (2 * TASKS_PER_THREAD * threads + tasks - 1) / tasks;
    if (p.runs > 1 && bytes > e->chunk_partials.bytes) {
        moe_unmap(&e->chunk_partials);
        MOE_TRY(moe_map(-1, 0, 2 * bytes, &e->chunk_partials, err));
    }
    moe_team_for(e->team, tasks * p.runs, 1, attend_run, &p);
    if (p.runs > 1)
        moe_team_for(e->team, tasks, 1, fold_chunks, &p);
    moe_lap(e, MOE_PHASE_ATTENTION);
    return MOE_OK;
}
