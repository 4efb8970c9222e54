/*
 * The exchange: the segment through which the coordinator and its workers talk. Both are the same program, so the
 * layout needs no version. Each field says who writes it. Nobody unlinks anything: all segments are memfds.
 *
 * Each seat has a chain of holders: the coordinator's thread, then a thread of each worker on that seat. One of them
 * has the seat's baton and the rest sleep. For a step, the baton travels to the end of the chain, with each worker
 * computing gate and up as it passes. The last holder waits at the barrier, and on the way back each computes down.
 */
#ifndef MOE_SHM_PROTOCOL_H
#define MOE_SHM_PROTOCOL_H

#include "shm/event.h"
#include "shm/source.h"
#include "shm/topology.h"

#include <stddef.h>

/* A worker is started as: moerun MOE_WORKER_FLAG EXCHANGE_FD INDEX */
#define MOE_WORKER_FLAG "--worker-process"

enum { MOE_MAX_WORKERS = 64, MOE_MAX_HOLDERS = 2 * MOE_MAX_SEATS + MOE_MAX_WORKERS, MOE_NO_HOLDER = -1 };
enum { MOE_MAX_EXPERTS = 4096, MOE_EXCHANGE_INPUT_KINDS = 4 };
enum { MOE_STEP_GATE_UP, MOE_STEP_ACTIVATION, MOE_STEP_REQUANTISE, MOE_STEP_DOWN, MOE_STEP_PHASES };

typedef struct {
    moe_event baton;
    int32_t cpu, before, after;                     /* coordinator */
    _Alignas(64) uint64_t step_ns[MOE_STEP_PHASES]; /* the holder, in each step */
} moe_holder;

/* A worker's shard holds, of every expert, the output rows between two fractions. */
typedef struct {
    double from, to; /* coordinator, as are the next five */
    int32_t node;
    int32_t first_holder, n_holders;
    int32_t link_fd; /* a socket: the worker sends a byte once loaded, and each side sees the other's end as EOF */
    int32_t shard_fd;
    uint64_t shard_offset;
    moe_error error; /* worker, before it exits */
} moe_worker_plan;

/* The slots `first` to `first + count` are the tokens that were routed to `expert`. */
typedef struct {
    int32_t expert, first, count;
} moe_bucket;

typedef struct {
    /* Coordinator, before the workers start. */
    uint64_t bytes;
    char model_path[256];
    int32_t isa, crowded;
    int32_t n_files, n_layers, n_experts, max_tokens, max_slots;
    int32_t n_workers, n_worker_holders;
    moe_worker_plan workers[MOE_MAX_WORKERS];

    /* Offsets of the arrays that follow, and the strides of their rows. */
    uint64_t files_at;       /* int32_t[n_files], the descriptors that workers inherit; coordinator */
    uint64_t layers_at;      /* moe_layer_source[n_layers]; coordinator */
    uint64_t places_at;      /* moe_place[n_layers][n_experts][MOE_EXPERT_MATRICES]; coordinator */
    uint64_t slot_tokens_at; /* int32_t[max_slots]; coordinator, in each step */
    uint64_t inputs_at[MOE_EXCHANGE_INPUT_KINDS], input_stride_bytes[MOE_EXCHANGE_INPUT_KINDS]; /* by token; likewise */
    uint64_t hidden_at, hidden_stride;  /* floats by slot; each worker its rows, before the barrier */
    uint64_t outputs_at, output_stride; /* floats by slot; each worker its rows, after the barrier */

    _Atomic uint64_t loaded_bytes;         /* workers */
    _Alignas(64) _Atomic uint32_t aborted; /* coordinator */
    moe_event barrier;                     /* each worker holder posts once in each step */

    /* Coordinator, in each step. */
    int32_t layer, n_buckets;
    moe_bucket buckets[MOE_MAX_EXPERTS];

    moe_holder holders[MOE_MAX_HOLDERS]; /* the coordinator's first, by seat */
} moe_exchange;

static inline void *moe_exchange_at(moe_exchange *x, uint64_t offset)
{
    return (uint8_t *)x + offset;
}

#endif
