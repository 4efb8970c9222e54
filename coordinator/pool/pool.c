#include "coordinator/pool/pool.h"

#include "coordinator/pool/buckets.h"
#include "coordinator/pool/plan.h"
#include "coordinator/pool/supervisor.h"
#include "shm/baton.h"
#include "shm/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct moe_pool {
    moe_exchange *x;
    moe_mapping mapping;
    int exchange_fd;
    int n_shards; /* the coordinator holds their descriptors, so a shard outlives its worker */
    const moe_seating *seating;
    moe_supervisor *supervisor;
    moe_sorter sorter;
    uint32_t step;
};

static uint64_t reserve(moe_exchange *x, size_t bytes)
{
    uint64_t at = moe_round_up(x->bytes, 64);
    x->bytes = at + bytes;
    return at;
}

static size_t places_bytes(const moe_pool_config *c)
{
    return sizeof *c->places * c->n_layers * c->n_experts * MOE_EXPERT_MATRICES;
}

/* Rows get a spare cache line, so that the same column of many rows does not fall into one cache set. */
static void lay_out(const moe_pool_config *c, moe_exchange *x)
{
    int width = 0, hidden = 0;
    for (const moe_layer_source *l = c->layers; l < c->layers + c->n_layers; l++) {
        width = l->matrices[MOE_DOWN].rows > width ? l->matrices[MOE_DOWN].rows : width;
        hidden = l->matrices[MOE_GATE].rows > hidden ? l->matrices[MOE_GATE].rows : hidden;
    }
    x->bytes = sizeof *x;
    x->max_tokens = c->max_tokens;
    x->max_slots = c->max_tokens * c->top_k;
    x->hidden_stride = moe_round_up(hidden, 16) + 16;
    x->output_stride = moe_round_up(width, 16) + 16;
    x->files_at = reserve(x, c->n_files * sizeof *c->files);
    x->layers_at = reserve(x, c->n_layers * sizeof *c->layers);
    x->places_at = reserve(x, places_bytes(c));
    x->slot_tokens_at = reserve(x, x->max_slots * sizeof(int32_t));
    x->hidden_at = reserve(x, x->max_slots * x->hidden_stride * sizeof(float));
    x->outputs_at = reserve(x, x->max_slots * x->output_stride * sizeof(float));
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++) {
        x->input_stride_bytes[kind] = moe_input_bytes(kind, width) + 64;
        x->inputs_at[kind] = reserve(x, c->max_tokens * x->input_stride_bytes[kind]);
    }
    if (c->seating->n_domains > 1) {
        x->copy_bytes = moe_round_up(x->bytes - x->inputs_at[0], MOE_PAGE_BYTES);
        x->copies_at = moe_round_up(x->bytes, MOE_PAGE_BYTES);
        x->bytes = x->copies_at + c->seating->n_domains * x->copy_bytes;
    }
}

size_t moe_pool_exchange_bytes(const moe_pool_config *config)
{
    moe_exchange sizes;
    lay_out(config, &sizes);
    return sizes.bytes;
}

static moe_status start(moe_pool *p, const moe_pool_config *c, moe_error *err)
{
    size_t bytes = moe_pool_exchange_bytes(c);
    MOE_TRY(moe_segment_create("moerun-exchange", bytes, &p->exchange_fd, err));
    MOE_TRY(moe_map(p->exchange_fd, 0, bytes, &p->mapping, err));
    moe_interleave(&p->mapping, c->seating);
    moe_exchange *x = p->x = (moe_exchange *)p->mapping.data;
    lay_out(c, x);
    for (int d = 0; x->copy_bytes && d < c->seating->n_domains; d++)
        moe_bind(&(moe_mapping){moe_exchange_at(x, x->copies_at + d * x->copy_bytes), x->copy_bytes},
                 c->seating->domains[d].node);
    moe_commit_huge(&p->mapping, 0, bytes);
    snprintf(x->model_path, sizeof x->model_path, "%s", c->model_path);
    x->isa = c->isa;
    x->crowded = c->seating->crowded;
    x->n_files = c->n_files;
    x->n_layers = c->n_layers;
    x->n_experts = c->n_experts;
    x->n_workers = c->workers;
    memcpy(moe_exchange_at(x, x->files_at), c->files, c->n_files * sizeof *c->files);
    memcpy(moe_exchange_at(x, x->layers_at), c->layers, c->n_layers * sizeof *c->layers);
    memcpy(moe_exchange_at(x, x->places_at), c->places, places_bytes(c));
    moe_plan_workers(c->seating, x);

    p->sorter = (moe_sorter){x, c->top_k, calloc(x->max_slots, sizeof(int32_t)),
                             calloc(MOE_MAX_SORT_PARTS, c->n_experts * sizeof(int32_t))};
    if (!p->sorter.slots || !p->sorter.counts)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    for (; p->n_shards < c->workers; p->n_shards++)
        MOE_TRY(moe_segment_create("moerun-shard", 0, &x->workers[p->n_shards].shard_fd, err));
    return moe_supervisor_open(x, p->exchange_fd, c->on_warning, &p->supervisor, err);
}

moe_status moe_pool_open(const moe_pool_config *config, moe_pool **out, moe_error *err)
{
    *out = NULL;
    moe_pool *p = malloc(sizeof *p);
    if (!p)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    *p = (moe_pool){.exchange_fd = -1, .seating = config->seating};
    moe_status st = start(p, config, err);
    if (st == MOE_OK)
        *out = p;
    else
        moe_pool_close(p);
    return st;
}

void moe_pool_close(moe_pool *p)
{
    if (!p)
        return;
    moe_supervisor_close(p->supervisor);
    for (int w = 0; w < p->n_shards; w++)
        close(p->x->workers[w].shard_fd);
    moe_unmap(&p->mapping);
    if (p->exchange_fd >= 0)
        close(p->exchange_fd);
    free(p->sorter.slots);
    free(p->sorter.counts);
    free(p);
}

moe_status moe_pool_await_load(moe_pool *p, int timeout_ms, bool *ready, moe_error *err)
{
    p->step = 0;
    return moe_supervisor_resume(p->supervisor, timeout_ms, ready, err);
}

uint64_t moe_pool_loaded_bytes(const moe_pool *p)
{
    uint64_t bytes = 0;
    for (int w = 0; w < p->n_shards; w++)
        bytes += p->x->workers[w].loaded_bytes;
    return bytes;
}

uint8_t *moe_pool_inputs(const moe_pool *p, moe_input_kind kind, size_t *stride_bytes)
{
    *stride_bytes = p->x->input_stride_bytes[kind];
    return moe_exchange_at(p->x, p->x->inputs_at[kind]);
}

void moe_pool_copy_input(moe_pool *p, int domain, moe_input_kind kind, int token)
{
    size_t stride;
    uint8_t *input = moe_pool_inputs(p, kind, &stride);
    input += token * stride;
    memcpy(input + moe_exchange_copy_offset(p->x, domain), input, stride);
}

int moe_pool_submit(moe_pool *p, int layer, const int32_t *experts, int n_tokens, bool copied, moe_crew crew)
{
    moe_sort_choices(&p->sorter, experts, n_tokens, crew);
    p->x->layer = layer;
    p->x->copied = copied;
    return p->x->n_buckets;
}

static void lend(void *pool, int seat)
{
    moe_pool *p = pool;
    moe_baton_lend(p->x, seat, p->step);
}

/* A step writes nothing that it reads from the coordinator, so it can be done again as it stands. */
moe_status moe_pool_run(moe_pool *p, moe_crew crew, moe_error *err)
{
    for (;;) {
        p->step++;
        crew.run(crew.threads, lend, p);
        if (!atomic_load(&p->x->aborted))
            break;
        for (bool ready = false; !ready;)
            MOE_TRY(moe_pool_await_load(p, MOE_PULSE_MS, &ready, err));
    }
    moe_supervisor_count_step(p->supervisor);
    return MOE_OK;
}

const moe_exchange *moe_pool_exchange(const moe_pool *p)
{
    return p->x;
}

const float *moe_pool_output(const moe_pool *p, int token, int rank)
{
    return (const float *)moe_exchange_at(p->x, p->x->outputs_at) +
           p->sorter.slots[token * p->sorter.top_k + rank] * p->x->output_stride;
}

uint64_t moe_pool_peak_bytes(const moe_pool *p)
{
    return moe_supervisor_peak_bytes(p->supervisor);
}

uint64_t moe_pool_restarts(const moe_pool *p)
{
    return moe_supervisor_restarts(p->supervisor);
}

bool moe_pool_broken(const moe_pool *p)
{
    return moe_supervisor_gave_up(p->supervisor);
}
