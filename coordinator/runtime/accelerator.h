/* A runtime's GPU: which one, what goes on it, and its back end. */
#ifndef MOE_RUNTIME_ACCELERATOR_H
#define MOE_RUNTIME_ACCELERATOR_H

#include "coordinator/forward/gpu/backend.h"
#include "coordinator/runtime/settings.h"

/* All zeros, if everything runs on the CPU. */
typedef struct {
    moe_device *device;
    moe_gpu_plan plan;
    moe_gpu_memory memory;
    uint64_t host_bytes; /* that the driver and the plan take of the host's memory */
    moe_gpu *gpu;        /* once it is loaded */
} moe_accelerator;

/* Opens and tests the device, makes its plan, and may widen the batch of `s`. Under `auto` a device that will not do
 * gives a warning and the CPU. */
moe_status moe_accelerator_open(moe_accelerator *a, const moe_model *model, moe_settings *s, moe_error *err);

/* Close the KV cache first. */
void moe_accelerator_close(moe_accelerator *a);

#endif
