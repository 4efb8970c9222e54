/* Sets an engine up and takes it down. */
#include "base/file.h"
#include "coordinator/forward/state.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PROGRESS_MS = 50 };

static uint64_t weight_bytes(const moe_model *m)
{
    uint64_t bytes = m->expert_bytes;
    for (int i = 0; i < m->n_matrices; i++)
        bytes += m->matrices[i].bytes;
    return bytes;
}

moe_experts moe_experts_of(const moe_model *model)
{
    const moe_config *c = &model->config;
    return (moe_experts){c->gguf->path, model->files, c->gguf->n_files, model->experts,
                         model->places, c->layers,    c->experts};
}

moe_status moe_runtime_hold(moe_runtime *e, int first_expert, int n_experts, moe_error *err)
{
    const moe_settings *s = &e->settings;
    moe_pool_config pool = {
        .experts = moe_experts_of(e->model),
        .first_held = first_expert,
        .n_held = n_experts,
        .hosts = e->hosts,
        .top_k = e->model->config.top_k,
        .workers = s->workers,
        .isa = s->isa,
        .affinity = &e->affinity,
        .pack_path = s->pack_path,
        .avoid_uring = s->avoid_uring,
        .traced = s->trace != NULL,
        .on_warning = s->on_warning,
    };
    moe_pool_close(e->pool);
    e->pool = NULL;
    return n_experts ? moe_pool_open(&pool, &e->pool, err) : MOE_OK;
}

moe_status moe_runtime_make(const moe_model *model, const moe_settings *settings, moe_runtime **out, moe_error *err)
{
    moe_runtime *e = *out = calloc(1, sizeof *e);
    if (!e)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    e->model = model;
    e->settings = *settings;
    e->profile = &e->unrecorded;
    moe_timeline_begin(&e->timeline, settings->trace);
    e->budget = (moe_budget){.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, .closing_fd = -1};

    const moe_config *c = &model->config;
    moe_settings *s = &e->settings;
    moe_machine machine;
    MOE_TRY(moe_topology_open(&e->topology, err));
    moe_topology_describe(e->topology, &machine);
    moe_plan_affinity(&machine, s->threads, weight_bytes(model), &e->affinity);
    s->threads = e->affinity.n_cores;
    s->workers = !c->experts ? 0 : s->workers ? s->workers : e->affinity.n_nodes;
    if ((int64_t)s->batch * c->top_k > INT32_MAX)
        return moe_fail(err, MOE_ENOMEM, "a batch of %d tokens is too large; lower -b", s->batch);
    return moe_runtime_hold(e, 0, c->experts, err);
}

static void report_progress(const moe_runtime *e, uint64_t trunk_bytes)
{
    uint64_t loaded = trunk_bytes + (e->pool ? moe_pool_loaded_bytes(e->pool) : 0),
             total = weight_bytes(e->model) - e->model->expert_bytes;
    for (int w = 0; e->budget.share >= 1 && w < e->settings.workers; w++)
        total += moe_pool_shard_bytes(e->pool, w);
    if (e->settings.on_progress)
        e->settings.on_progress(loaded < total ? loaded : total, total);
}

/* Embeddings are read row by row as tokens come. Without this each new token could wait for the disk. */
static void read_embeddings_ahead(const moe_model *m)
{
    enum { STEP_BYTES = 128 << 10 }; /* the kernel may cut a longer request short */
    const moe_tensor *t = m->embedding;
    for (uint64_t at = 0; at < t->bytes; at += STEP_BYTES)
        posix_fadvise(m->config.gguf->files[t->file].fd, (off_t)(t->offset + at), STEP_BYTES, POSIX_FADV_WILLNEED);
}

static moe_status load_trunk(moe_runtime *e, moe_error *err)
{
    int bind_errno;
    MOE_TRY(moe_trunk_open(e->model, &e->affinity, e->team, &e->trunk, &bind_errno, err));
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
    if (e->budget.share >= 1)
        madvise(e->scratch.data, e->scratch.bytes, MADV_POPULATE_WRITE);
    return MOE_OK;
}

static moe_status await_experts(moe_runtime *e, moe_error *err)
{
    for (bool ready = !e->pool; !ready;) {
        report_progress(e, weight_bytes(e->model) - e->model->expert_bytes);
        MOE_TRY(moe_pool_await_load(e->pool, PROGRESS_MS, &ready, err));
    }
    const moe_gguf *g = e->model->config.gguf;
    for (int i = 0; i < g->n_files; i++)
        MOE_TRY(moe_file_check(&e->model->files[i], g->files[i].path, err));
    return MOE_OK;
}

/* Threads inherit the affinity of their maker, so the team, which pins the caller, comes last. */
static moe_status start(moe_runtime *e, moe_error *err)
{
    const moe_settings *s = &e->settings;
    moe_kernels_init(&e->kernels, s->isa);
    MOE_TRY(moe_budget_check(e, err));
    if (e->pool) {
        MOE_TRY(moe_pool_launch(e->pool, s->batch, e->budget.share, err));
        moe_timeline_watch(&e->timeline, moe_pool_exchange(e->pool));
    }
    if (!moe_is_guest(e)) {
        MOE_TRY(moe_map(-1, 0, moe_lay_out_scratch(e), &e->scratch, err));
        moe_interleave(&e->scratch, &e->affinity);
        moe_lay_out_scratch(e);
    }
    MOE_TRY(moe_cache_open(moe_page_bytes(e->model, s->kv_type), moe_state_bytes(e->model), &e->affinity,
                           (moe_cache_guard){moe_budget_reserve, e}, &e->cache, err));
    MOE_TRY(moe_budget_watch(e, err));
    MOE_TRY(moe_team_open(e->topology, &e->affinity, &e->team, err));
    if (!moe_is_guest(e))
        MOE_TRY(load_trunk(e, err));
    MOE_TRY(await_experts(e, err));
    return e->budget.share >= 1 ? moe_budget_admit(e, s->batch, err)
                                : MOE_OK; /* so that the first request waits for no page */
}

moe_status moe_runtime_start(moe_runtime *e, moe_error *err)
{
    pthread_mutex_lock(&e->budget.lock);
    moe_status st = start(e, err);
    if (st == MOE_OK && e->hosts)
        st = moe_hosts_await(e->hosts, err);
    moe_timeline_span(&e->timeline, "load", "threads", e->settings.threads, e->timeline.origin_ns, moe_now_ns());
    if (st != MOE_OK)
        moe_budget_stop(&e->budget);
    pthread_mutex_unlock(&e->budget.lock);
    return st;
}

static moe_status set_up(moe_runtime *e, bool only_plan, moe_error *err)
{
    if (e->settings.link)
        MOE_TRY(moe_recruit_hosts(e, err));
    moe_budget_plan(e, only_plan);
    if (e->hosts)
        MOE_TRY(moe_hosts_assign(e->hosts, only_plan ? MOE_ORDER_PLAN : MOE_ORDER_LOAD, e->settings.batch, err));
    return !only_plan ? moe_runtime_start(e, err) : e->hosts ? moe_hosts_await(e->hosts, err) : MOE_OK;
}

static moe_status create(const moe_model *model, const moe_settings *settings, bool only_plan, moe_runtime **out,
                         moe_error *err)
{
    moe_status st = moe_runtime_make(model, settings, out, err);
    if (st == MOE_OK)
        st = set_up(*out, only_plan, err);
    if (st != MOE_OK) {
        moe_runtime_close(*out);
        *out = NULL;
    }
    return st;
}

moe_status moe_runtime_plan(const moe_model *model, const moe_settings *settings, moe_runtime **out, moe_error *err)
{
    return create(model, settings, true, out, err);
}

moe_status moe_runtime_open(const moe_model *model, const moe_settings *settings, moe_runtime **out, moe_error *err)
{
    return create(model, settings, false, out, err);
}

moe_placement moe_runtime_placement(moe_runtime *e)
{
    pthread_mutex_lock(&e->budget.lock);
    moe_placement p = {&e->affinity,
                       e->pool,
                       e->hosts,
                       {0},
                       e->budget.limit > 0 ? e->budget.limit : 0,
                       moe_budget_need(e, 0),
                       moe_budget_need(e, 1),
                       e->pool ? e->model->expert_bytes / e->model->config.experts : 0,
                       moe_page_bytes(e->model, e->settings.kv_type) / MOE_CHUNK,
                       e->budget.share};
    pthread_mutex_unlock(&e->budget.lock);
    for (int d = 0; d < e->affinity.n_nodes; d++)
        p.trunk_bytes[d] = moe_trunk_bytes(e->model, &e->affinity.nodes[d]);
    return p;
}

void moe_runtime_close(moe_runtime *e)
{
    if (!e)
        return;
    moe_budget_stop(&e->budget);
    moe_timeline_end(&e->timeline);
    moe_team_close(e->team);
    moe_pool_close(e->pool);
    moe_hosts_close(e->hosts);
    moe_trunk_close(e->trunk);
    moe_cache_close(e->cache);
    moe_unmap(&e->scratch);
    moe_unmap(&e->chunk_partials);
    moe_topology_close(e->topology);
    free(e);
}

const moe_settings *moe_runtime_settings(const moe_runtime *e)
{
    return &e->settings;
}

moe_cache *moe_runtime_cache(const moe_runtime *e)
{
    return e->cache;
}

void moe_runtime_record(moe_runtime *e, moe_profile *profile)
{
    if (e->pool)
        moe_collect_counts(e, e->profile);
    e->profile = profile ? profile : &e->unrecorded;
}

uint64_t moe_runtime_restarts(const moe_runtime *e)
{
    return e->pool ? moe_pool_restarts(e->pool) : 0;
}
