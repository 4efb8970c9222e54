/*
 * What every host of a job brings, whether it runs the trunk or only serves experts: cores with a thread on each, a
 * pool of workers that hold its experts, and a memory budget.
 */
#ifndef MOE_RUNTIME_LOCAL_HOST_H
#define MOE_RUNTIME_LOCAL_HOST_H

#include "coordinator/runtime/budget.h"

/* It must not move. */
typedef struct {
    const moe_model *model;
    moe_settings settings; /* with the defaults filled in */
    moe_topology *topology;
    moe_affinity affinity;
    moe_pool *pool; /* NULL for a dense model */
    moe_team *team; /* once launched */
    moe_budget budget;
    moe_loading loading;   /* the caller may set these two before the launch */
    uint64_t device_bytes; /* of experts that it loads besides the trunk */
} moe_local_host;

/* Chooses the cores, and plans to hold all experts. The caller then sets the budget's client, and plans the budget.
 * Close it after a failure too. */
moe_status moe_local_host_open(moe_local_host *h, const moe_model *model, const moe_settings *settings, moe_error *err);
void moe_local_host_close(moe_local_host *h);

/* Plans to hold only a range of each layer's experts. `others` hold the rest if this is rank 0, and is NULL if not. */
moe_status moe_local_host_hold(moe_local_host *h, int first_expert, int n_experts, moe_hosts *others, moe_error *err);

/* What it tells rank 0 of itself. It plans the budget. */
moe_status moe_local_host_introduce(moe_local_host *h, moe_greeting *out, moe_error *err);

/* Starts the workers and the threads, calls `load`, which may be NULL, while the workers read their experts, and
 * returns once all is in memory. */
moe_status moe_local_host_launch(moe_local_host *h, moe_status (*load)(void *context, moe_error *err), moe_error *err);

/* Tells `on_progress` that this much of its own weights is loaded, and how far the workers are. */
void moe_local_host_report(const moe_local_host *h, uint64_t trunk_bytes);

typedef struct {
    double bandwidth_gb_s, int8_gmac_s;
} moe_limits;

/* limits.c: measures memory bandwidth and int8 peak on the host's cores. The caller holds the budget's lock. */
moe_status moe_measure_limits(moe_local_host *h, moe_limits *out, moe_error *err);

#endif
