/*
 * Each check fills an arena, which is then copied to the device. The CPU works on its copy and the device on the other,
 * and the two must end up the same.
 */
#ifndef MOE_FORWARD_GPU_SELF_TEST_RIG_H
#define MOE_FORWARD_GPU_SELF_TEST_RIG_H

#include "coordinator/forward/gpu/launches.h"
#include "kernels/kernels.h"

enum { MOE_RIG_BYTES = 4 << 20 };

typedef struct {
    moe_device *device;
    moe_kernels cpu;
    uint64_t random;
    uint8_t *arena, *result;
    size_t used;
    moe_address copy, spare; /* MOE_RIG_BYTES each; the second is not compared */
    moe_command_list list;
} moe_rig;

uint32_t moe_rig_below(moe_rig *r, uint32_t bound);

/* Zeros, and random floats within +-`range`. */
void *moe_rig_take(moe_rig *r, size_t bytes);
float *moe_rig_floats(moe_rig *r, size_t n, float range);

static inline moe_address moe_rig_address(const moe_rig *r, const void *p)
{
    return r->copy + ((const uint8_t *)p - r->arena);
}

static inline moe_gpu_buffer moe_rig_buffer(const moe_rig *r, const void *p, int heads, int width)
{
    return (moe_gpu_buffer){moe_rig_address(r, p), heads * width, width};
}

/* Call the first when the inputs are ready, and the second when the CPU has worked and the list is recorded. */
void moe_rig_send(moe_rig *r);
moe_status moe_rig_compare(moe_rig *r, const char *what, moe_error *err);

#endif
