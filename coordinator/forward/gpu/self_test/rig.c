#include "coordinator/forward/gpu/self_test/rig.h"

#include "base/numbers.h"

#include <assert.h>
#include <string.h>

uint32_t moe_rig_below(moe_rig *r, uint32_t bound)
{
    r->random = r->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (r->random >> 32) * bound >> 32;
}

void *moe_rig_take(moe_rig *r, size_t bytes)
{
    uint8_t *start = r->arena + r->used;
    r->used += moe_round_up(bytes, 64);
    assert(r->used <= MOE_RIG_BYTES);
    return memset(start, 0, moe_round_up(bytes, 64));
}

float *moe_rig_floats(moe_rig *r, size_t n, float range)
{
    float *x = moe_rig_take(r, n * sizeof *x);
    for (size_t i = 0; i < n; i++)
        x[i] = ((float)moe_rig_below(r, 1 << 24) * 0x1p-23F - 1) * range;
    return x;
}

void moe_rig_send(moe_rig *r)
{
    moe_copy_now(r->device, r->copy, moe_host_address(r->arena), r->used);
}

moe_status moe_rig_compare(moe_rig *r, const char *what, moe_error *err)
{
    for (const moe_gpu_command *c = NULL; (c = moe_next_command(&r->list, c));)
        moe_queue_command(r->device, c);
    moe_copy_now(r->device, moe_host_address(r->result), r->copy, r->used);
    bool same = memcmp(r->arena, r->result, r->used) == 0;
    r->used = 0;
    MOE_TRY(moe_device_status(r->device, err));
    MOE_TRY(moe_clear_commands(&r->list, err));
    return same ? MOE_OK
                : moe_fail(err, MOE_ESYSTEM, "the device %s (%s) fails the self-test: its %s differs from the CPU's",
                           r->device->info.id, r->device->info.name, what);
}
