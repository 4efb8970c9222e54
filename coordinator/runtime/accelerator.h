/* A runtime's GPU: which one, what goes on it, and its back end. */
#ifndef MOE_RUNTIME_ACCELERATOR_H
#define MOE_RUNTIME_ACCELERATOR_H

#include "coordinator/forward/gpu/backend.h"
#include "coordinator/runtime/budget.h"

/* All zeros, if everything runs on the CPU. */
typedef struct {
    moe_device *device;
    moe_gpu_wishes wishes;
    moe_gpu_plan plan;
    moe_gpu_memory memory;
    uint64_t driver_bytes; /* of the host's memory */
    moe_gpu *gpu;          /* once it is loaded */
} moe_accelerator;

/* Opens and tests the device, and makes its plan. Under `auto` a device that will not do
 * gives a warning and the CPU. */
moe_status moe_accelerator_open(moe_accelerator *a, const moe_model *model, const moe_settings *s, moe_error *err);

/* In place of moe_budget_plan: chooses one batch for the host and the device. */
void moe_accelerator_plan_budget(moe_accelerator *a, moe_budget *b, bool trust);

/* Close the KV cache first. */
void moe_accelerator_close(moe_accelerator *a);

#endif
