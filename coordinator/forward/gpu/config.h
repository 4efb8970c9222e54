/* What the GPU's back end is opened with. */
#ifndef MOE_FORWARD_GPU_CONFIG_H
#define MOE_FORWARD_GPU_CONFIG_H

#include "coordinator/forward/gpu/memory.h"
#include "coordinator/forward/gpu/plan.h"
#include "coordinator/forward/profile/recorder.h"

/* What it points to must outlive the back end. */
typedef struct {
    const moe_model *model;
    const moe_gpu_plan *plan;
    moe_gpu_memory *memory;
    const moe_backend *cpu;
    moe_team *team;
    const moe_pool *pool; /* NULL for a dense model */
    moe_recorder *recorder;
    void (*on_progress)(void *context, uint64_t bytes); /* that were loaded since the last call */
    void *context;
} moe_gpu_config;

typedef struct moe_gpu moe_gpu;

#endif
