/* Sets an engine up and takes it down. */
#include "coordinator/engine/state.h"
#include "shm/resources.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PROGRESS_MS = 50 };

static uint64_t weight_bytes(const moe_model *m)
{
    uint64_t bytes = m->expert_bytes;
    for (int i = 0; i < m->n_matrices; i++)
        bytes += m->matrices[i].bytes;
    return bytes;
}

/* Shared memory cannot be dropped as page cache can, so a model that does not fit would end in an OOM kill. */
static moe_status check_fit(moe_engine *e, size_t exchange_bytes, moe_error *err)
{
    uint64_t weights = weight_bytes(e->model), buffers = moe_lay_out_scratch(e) + exchange_bytes;
    uint64_t available = moe_available_memory("");
    if (weights + buffers <= available)
        return MOE_OK;
    return moe_fail(err, MOE_ENOMEM, "%s: needs %.0f MiB of memory, but %.0f MiB are available; %s",
                    e->model->config.gguf->path, (weights + buffers) * 0x1p-20, available * 0x1p-20,
                    weights < available ? "lower -b" : "free some, or use a smaller quantisation");
}

static moe_status start_workers(moe_engine *e, moe_error *err)
{
    const moe_config *c = &e->model->config;
    if (!c->experts)
        return check_fit(e, 0, err);
    moe_pool_config pool = {
        .model_path = c->gguf->path,
        .files = e->model->files,
        .n_files = c->gguf->n_files,
        .layers = e->model->experts,
        .places = e->model->places,
        .n_layers = c->layers,
        .n_experts = c->experts,
        .top_k = c->top_k,
        .max_tokens = e->settings.batch,
        .workers = e->settings.workers,
        .isa = e->settings.isa,
        .seating = &e->seating,
        .on_warning = e->settings.on_warning,
    };
    MOE_TRY(check_fit(e, moe_pool_exchange_bytes(&pool), err));
    return moe_pool_open(&pool, &e->pool, err);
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
    MOE_TRY(moe_trunk_open(e->model, &e->seating, e->team, &e->trunk, &bind_errno, err));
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
        trunk_bytes += m->bytes;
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
    MOE_TRY(moe_map(-1, 0, moe_lay_out_scratch(e), &e->scratch, err));
    moe_lay_out_scratch(e);
    MOE_TRY(
        moe_cache_open(moe_page_bytes(e->model, s->kv_type), moe_state_bytes(e->model), &e->seating, &e->cache, err));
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

uint64_t moe_engine_restarts(const moe_engine *e)
{
    return e->pool ? moe_pool_restarts(e->pool) : 0;
}

bool moe_engine_broken(const moe_engine *e)
{
    return e->pool && moe_pool_broken(e->pool);
}

uint64_t moe_engine_peak_bytes(const moe_engine *e)
{
    return moe_peak_memory(getpid()) + (e->pool ? moe_pool_peak_bytes(e->pool) : 0);
}
