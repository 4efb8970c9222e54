/* Sets an engine up and takes it down. */
#include "coordinator/engine/state.h"
#include "shm/resources.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PROGRESS_MS = 50 };

/* Hands out scratch memory in order. Without a base it only measures. */
typedef struct {
    uint8_t *base;
    size_t used;
} carver;

static void *carve(carver *c, size_t bytes)
{
    void *p = c->base ? c->base + c->used : NULL;
    c->used += moe_round_up(bytes, 64);
    return p;
}

/* A spare cache line keeps the same column of many rows out of one cache set. */
static moe_buffer carve_buffer(carver *c, size_t rows, size_t floats)
{
    size_t stride = moe_round_up(floats, 16) + 16;
    return (moe_buffer){carve(c, rows * stride * sizeof(float)), stride};
}

static void point_rows(void **rows, int n, uint8_t *first, size_t stride_bytes)
{
    for (int i = 0; rows && i < n; i++)
        rows[i] = first + i * stride_bytes;
}

static int max(int a, int b)
{
    return a > b ? a : b;
}

/* Returns the bytes needed, and sets the pointers once the scratch memory is mapped. */
static size_t lay_out_scratch(moe_engine *e)
{
    const moe_config *m = &e->model->config;
    carver c = {e->scratch.data, 0};
    int batch = e->settings.batch, dense = 0;
    for (const moe_layer *l = e->model->layers; l < e->model->layers + m->layers; l++)
        dense = max(dense, l->dense.gate ? l->dense.gate->rows : 0);

    e->live = carve(&c, batch * sizeof *e->live);
    e->live_inputs = carve(&c, batch * sizeof *e->live_inputs);
    e->blocks = carve(&c, batch * sizeof *e->blocks);
    e->chosen = carve(&c, sizeof *e->chosen * batch * m->top_k);
    e->chosen_weights = carve(&c, sizeof *e->chosen_weights * batch * m->top_k);
    e->attention_scratch = carve_buffer(&c, e->seating.n_seats, moe_attention_scratch_floats(m));
    e->x = carve_buffer(&c, batch, m->width);
    e->angles = carve_buffer(&c, batch, m->rope.dims);
    e->keys = carve_buffer(&c, batch, m->kv_heads * m->head);
    e->values = carve_buffer(&c, batch, m->kv_heads * m->head);
    e->queries = carve_buffer(&c, batch, m->heads * m->head);
    e->branch = carve_buffer(&c, batch, m->width);
    e->gate = carve_buffer(&c, batch, dense);
    e->up = carve_buffer(&c, batch, dense);
    e->scores = carve_buffer(&c, batch, m->experts);
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++) {
        e->inputs.rows[kind] = carve(&c, batch * sizeof(void *));
        e->ffn_inputs.rows[kind] = m->experts ? carve(&c, batch * sizeof(void *)) : e->inputs.rows[kind];
    }
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++) {
        size_t stride = moe_input_bytes(kind, max(max(m->width, dense), m->heads * m->head)) + 64;
        point_rows(e->inputs.rows[kind], batch, carve(&c, batch * stride), stride);
        if (e->pool) {
            uint8_t *first = moe_pool_inputs(e->pool, kind, &stride);
            point_rows(e->ffn_inputs.rows[kind], batch, first, stride);
        }
    }
    return c.used;
}

static uint64_t weight_bytes(const moe_model *m)
{
    uint64_t bytes = 0;
    for (int i = 0; i < m->n_matrices; i++)
        bytes += m->matrices[i].tensor->bytes;
    for (const moe_layer *l = m->layers; l < m->layers + m->config.layers; l++)
        bytes += l->router ? l->expert_gate->bytes + l->expert_up->bytes + l->expert_down->bytes : 0;
    return bytes;
}

/* Shared memory cannot be dropped as page cache can, so a model that does not fit would end in an OOM kill. */
static moe_status check_fit(moe_engine *e, size_t exchange_bytes, moe_error *err)
{
    uint64_t weights = weight_bytes(e->model), buffers = lay_out_scratch(e) + exchange_bytes;
    uint64_t available = moe_available_memory("");
    if (weights + buffers <= available)
        return MOE_OK;
    return moe_fail(err, MOE_ENOMEM, "%s: needs %.0f MiB of memory, but %.0f MiB are available; %s",
                    e->model->config.gguf->path, (weights + buffers) * 0x1p-20, available * 0x1p-20,
                    weights < available ? "lower -b" : "free some, or use a smaller quantisation");
}

static moe_expert_source source_of(const moe_gguf *g, const moe_tensor *t)
{
    return (moe_expert_source){t->type, g->files[t->file].fd, t->offset, (int32_t)t->dims[1], (int32_t)t->dims[0]};
}

static moe_status start_workers(moe_engine *e, moe_error *err)
{
    const moe_config *c = &e->model->config;
    if (!c->experts)
        return check_fit(e, 0, err);
    moe_layer_source *layers = calloc(c->layers, sizeof *layers);
    if (!layers)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    for (int i = 0; i < c->layers; i++) {
        const moe_layer *l = &e->model->layers[i];
        if (l->router)
            layers[i] = (moe_layer_source){{source_of(c->gguf, l->expert_gate), source_of(c->gguf, l->expert_up),
                                            source_of(c->gguf, l->expert_down)}};
    }
    moe_pool_config pool = {
        .model_path = c->gguf->path,
        .layers = layers,
        .n_layers = c->layers,
        .n_experts = c->experts,
        .top_k = c->top_k,
        .max_tokens = e->settings.batch,
        .workers = e->settings.workers,
        .isa = e->settings.isa,
        .seating = &e->seating,
    };
    moe_status st = check_fit(e, moe_pool_exchange_bytes(&pool), err);
    if (st == MOE_OK)
        st = moe_pool_open(&pool, &e->pool, err);
    free(layers);
    return st;
}

static void report_progress(const moe_engine *e, uint64_t trunk_bytes)
{
    if (e->settings.on_progress)
        e->settings.on_progress(trunk_bytes + (e->pool ? moe_pool_loaded_bytes(e->pool) : 0), weight_bytes(e->model));
}

/* Embeddings are read row by row as tokens come. Without this each new token could wait for the disk. */
static void read_embeddings_ahead(const moe_model *m)
{
    enum { STEP_BYTES = 128 << 10 }; /* the kernel may cut a longer request short */
    const moe_tensor *t = m->embedding;
    for (uint64_t at = 0; at < t->bytes; at += STEP_BYTES)
        posix_fadvise(m->config.gguf->files[t->file].fd, (off_t)(t->offset + at), STEP_BYTES, POSIX_FADV_WILLNEED);
}

static moe_status load(moe_engine *e, moe_error *err)
{
    int bind_errno;
    MOE_TRY(
        moe_trunk_open(e->model, &e->kernels, &e->seating, e->team, e->settings.batch, &e->trunk, &bind_errno, err));
    if (bind_errno && e->settings.on_warning) {
        char message[160];
        snprintf(message, sizeof message, "cannot bind memory to NUMA nodes (%s); relying on first touch",
                 strerror(bind_errno));
        e->settings.on_warning(message);
    }
    uint64_t trunk_bytes = 0;
    for (const moe_matrix *m = e->model->matrices; m < e->model->matrices + e->model->n_matrices; m++) {
        report_progress(e, trunk_bytes);
        MOE_TRY(moe_trunk_load(e->trunk, m, err));
        trunk_bytes += m->tensor->bytes;
    }
    read_embeddings_ahead(e->model);
    for (bool ready = !e->pool; !ready;) {
        report_progress(e, trunk_bytes);
        MOE_TRY(moe_pool_await_load(e->pool, PROGRESS_MS, &ready, err));
    }
    return MOE_OK;
}

static moe_status start(moe_engine *e, moe_error *err)
{
    const moe_config *c = &e->model->config;
    moe_settings *s = &e->settings;
    moe_kernels_init(&e->kernels, s->isa);
    MOE_TRY(moe_topology_open(&e->topology, err));
    moe_topology_seat(e->topology, s->threads, &e->seating);
    s->threads = e->seating.n_seats;
    s->workers = !c->experts ? 0 : s->workers ? s->workers : e->seating.n_domains;
    if ((int64_t)s->batch * c->top_k > INT32_MAX)
        return moe_fail(err, MOE_ENOMEM, "a batch of %d tokens is too large; lower -b", s->batch);

    MOE_TRY(start_workers(e, err));
    MOE_TRY(moe_team_open(e->topology, &e->seating, &e->team, err));
    MOE_TRY(moe_map(-1, 0, lay_out_scratch(e), &e->scratch, err));
    lay_out_scratch(e);
    e->kv_shape = (moe_kv_shape){s->kv_type, c->head};
    MOE_TRY(moe_cache_open(moe_chunk_bytes(e->kv_shape) * c->kv_heads * c->layers, 0, &e->seating, &e->cache, err));
    return load(e, err);
}

moe_status moe_engine_open(const moe_model *model, const moe_settings *settings, moe_engine **out, moe_error *err)
{
    *out = NULL;
    moe_engine *e = calloc(1, sizeof *e);
    if (!e)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    e->model = model;
    e->settings = *settings;
    e->profile = &e->unrecorded;
    moe_status st = start(e, err);
    if (st == MOE_OK)
        *out = e;
    else
        moe_engine_close(e);
    return st;
}

void moe_engine_close(moe_engine *e)
{
    if (!e)
        return;
    moe_team_close(e->team);
    moe_pool_close(e->pool);
    moe_trunk_close(e->trunk);
    moe_cache_close(e->cache);
    moe_unmap(&e->scratch);
    moe_unmap(&e->chunk_partials);
    moe_topology_close(e->topology);
    free(e);
}

const moe_settings *moe_engine_settings(const moe_engine *e)
{
    return &e->settings;
}

moe_cache *moe_engine_cache(const moe_engine *e)
{
    return e->cache;
}

void moe_engine_record(moe_engine *e, moe_profile *profile)
{
    e->profile = profile ? profile : &e->unrecorded;
}

uint64_t moe_engine_peak_bytes(const moe_engine *e)
{
    return moe_peak_memory(getpid()) + (e->pool ? moe_pool_peak_bytes(e->pool) : 0);
}
