#include "coordinator/pool/pool.h"

#include "coordinator/pool/plan.h"
#include "coordinator/pool/process.h"
#include "shm/memory.h"
#include "shm/resources.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct moe_pool {
    moe_exchange *x;
    moe_mapping mapping;
    int exchange_fd;
    int n_workers, n_seats, top_k;
    moe_process processes[MOE_MAX_WORKERS];
    int n_loaded;
    uint32_t step;
    int32_t *slots; /* [token * top_k + rank] */

    pthread_t watcher;
    bool watching;
    int lost_worker; /* the watcher writes it before it sets `aborted` */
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
    moe_commit_huge(&p->mapping, 0, bytes);
    moe_exchange *x = p->x = (moe_exchange *)p->mapping.data;
    lay_out(c, x);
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

    p->slots = calloc(x->max_slots, sizeof *p->slots);
    if (!p->slots)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    for (int w = 0; w < c->workers; w++)
        MOE_TRY(moe_process_start(x, p->exchange_fd, w, &p->processes[w], err));
    return MOE_OK;
}

moe_status moe_pool_open(const moe_pool_config *config, moe_pool **out, moe_error *err)
{
    *out = NULL;
    moe_pool *p = malloc(sizeof *p);
    if (!p)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    *p = (moe_pool){
        .exchange_fd = -1, .n_workers = config->workers, .n_seats = config->seating->n_seats, .top_k = config->top_k};
    for (int w = 0; w < p->n_workers; w++)
        p->processes[w] = (moe_process){0, -1, -1};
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
    for (int w = 0; w < p->n_workers; w++)
        if (p->processes[w].link_fd >= 0)
            shutdown(p->processes[w].link_fd, SHUT_RDWR); /* ends the workers side by side, and the watcher */
    if (p->watching)
        pthread_join(p->watcher, NULL);
    for (int w = 0; w < p->n_workers; w++)
        moe_process_close(&p->processes[w]);
    moe_unmap(&p->mapping);
    if (p->exchange_fd >= 0)
        close(p->exchange_fd);
    free(p->slots);
    free(p);
}

/* The first worker whose link has news, or -1. */
static int poll_links(const moe_pool *p, int timeout_ms)
{
    struct pollfd links[MOE_MAX_WORKERS];
    for (int w = 0; w < p->n_workers; w++)
        links[w] = (struct pollfd){.fd = p->processes[w].link_fd, .events = POLLIN};
    if (poll(links, p->n_workers, timeout_ms) > 0)
        for (int w = 0; w < p->n_workers; w++)
            if (links[w].revents)
                return w;
    return -1;
}

/* Once loaded, a worker's only news is its end. Then every wait of the coordinator must end too. */
static void *watch(void *argument)
{
    moe_pool *p = argument;
    while ((p->lost_worker = poll_links(p, -1)) < 0)
        continue;
    atomic_store(&p->x->aborted, 1);
    for (int seat = 0; seat < p->n_seats; seat++)
        moe_event_post(&p->x->holders[seat].baton);
    return NULL;
}

moe_status moe_pool_await_load(moe_pool *p, int timeout_ms, bool *ready, moe_error *err)
{
    int w = poll_links(p, timeout_ms);
    char byte;
    if (w >= 0 && read(p->processes[w].link_fd, &byte, 1) != 1)
        return moe_process_explain(p->x, w, &p->processes[w], err);
    p->n_loaded += w >= 0;
    *ready = p->n_loaded == p->n_workers;
    if (!*ready)
        return MOE_OK;
    int cause = pthread_create(&p->watcher, NULL, watch, p);
    p->watching = !cause;
    return cause ? moe_fail(err, MOE_ESYSTEM, "cannot start a thread: %s; lower -t", strerror(cause)) : MOE_OK;
}

uint64_t moe_pool_loaded_bytes(const moe_pool *p)
{
    return atomic_load(&p->x->loaded_bytes);
}

uint8_t *moe_pool_inputs(const moe_pool *p, moe_input_kind kind, size_t *stride_bytes)
{
    *stride_bytes = p->x->input_stride_bytes[kind];
    return moe_exchange_at(p->x, p->x->inputs_at[kind]);
}

int moe_pool_submit(moe_pool *p, int layer, const int32_t *experts, int n_tokens)
{
    moe_exchange *x = p->x;
    int32_t next_slot[MOE_MAX_EXPERTS], *slot_tokens = moe_exchange_at(x, x->slot_tokens_at);
    int choices = n_tokens * p->top_k, n_buckets = 0;
    memset(next_slot, 0, x->n_experts * sizeof *next_slot);
    for (int i = 0; i < choices; i++)
        next_slot[experts[i]]++;
    for (int expert = 0, first = 0; expert < x->n_experts; expert++) {
        int count = next_slot[expert];
        if (count)
            x->buckets[n_buckets++] = (moe_bucket){expert, first, count};
        next_slot[expert] = first;
        first += count;
    }
    for (int i = 0; i < choices; i++) {
        p->slots[i] = next_slot[experts[i]]++;
        slot_tokens[p->slots[i]] = i / p->top_k;
    }
    x->layer = layer;
    x->n_buckets = n_buckets;
    p->step++;
    return n_buckets;
}

void moe_pool_lend(moe_pool *p, int seat)
{
    moe_holder *me = &p->x->holders[seat];
    moe_event_post(&p->x->holders[me->after].baton);
    moe_event_await(&me->baton, p->step, false, &p->x->aborted);
}

moe_status moe_pool_finish(moe_pool *p, uint64_t *phase_ns, uint64_t *worker_ns, moe_error *err)
{
    if (atomic_load(&p->x->aborted))
        return moe_process_explain(p->x, p->lost_worker, &p->processes[p->lost_worker], err);
    for (int w = 0; w < p->n_workers; w++) {
        const moe_worker_plan *plan = &p->x->workers[w];
        for (int h = plan->first_holder; h < plan->first_holder + plan->n_holders; h++) {
            for (int phase = 0; phase < MOE_STEP_PHASES; phase++) {
                phase_ns[phase] += p->x->holders[h].step_ns[phase] / p->n_seats;
                worker_ns[w] += p->x->holders[h].step_ns[phase] / plan->n_holders;
            }
        }
    }
    return MOE_OK;
}

const float *moe_pool_output(const moe_pool *p, int token, int rank)
{
    return (const float *)moe_exchange_at(p->x, p->x->outputs_at) +
           p->slots[token * p->top_k + rank] * p->x->output_stride;
}

uint64_t moe_pool_peak_bytes(const moe_pool *p)
{
    uint64_t bytes = 0;
    for (int w = 0; w < p->n_workers; w++)
        bytes += moe_peak_memory(p->processes[w].pid);
    return bytes;
}
