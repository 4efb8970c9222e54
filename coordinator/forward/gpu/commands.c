#include "coordinator/forward/gpu/commands.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

/* A driver reads a job's whole structure, so there is always room for one beyond the end. */
static moe_gpu_command *append(moe_command_list *list, moe_command_kind kind, size_t job_bytes)
{
    size_t bytes = sizeof(moe_gpu_command) + moe_round_up(job_bytes, sizeof(uint64_t));
    size_t needed = list->bytes + bytes + MOE_GPU_JOB_BYTES;
    if (!list->failed && needed > list->capacity) {
        uint8_t *grown = realloc(list->data, 2 * needed);
        list->failed = !grown;
        list->data = grown ? grown : list->data;
        list->capacity = grown ? 2 * needed : list->capacity;
    }
    if (list->failed)
        return NULL;
    moe_gpu_command *c = memset(list->data + list->bytes, 0, bytes);
    c->kind = kind;
    c->bytes = bytes;
    list->bytes += bytes;
    list->count++;
    return c;
}

void moe_add_launch(moe_command_list *list, moe_phase phase, moe_launch launch, const void *job, size_t used_bytes)
{
    moe_gpu_command *c = append(list, MOE_COMMAND_LAUNCH, used_bytes);
    if (!c)
        return;
    c->phase = phase;
    c->launch = launch;
    memcpy(c->job, job, used_bytes);
}

void moe_add_copy(moe_command_list *list, moe_address to, moe_address from, size_t bytes)
{
    moe_gpu_command *c = append(list, MOE_COMMAND_COPY, 0);
    if (c)
        c->copy = (moe_copy){to, from, .bytes = bytes};
}

void moe_add_hand_off(moe_command_list *list, moe_command_kind kind, int step)
{
    moe_gpu_command *c = append(list, kind, 0);
    if (c)
        c->step = step;
}

moe_status moe_clear_commands(moe_command_list *list, moe_error *err)
{
    bool failed = list->failed;
    *list = (moe_command_list){list->data, .capacity = list->capacity};
    return failed ? moe_fail(err, MOE_ENOMEM, "out of memory") : MOE_OK;
}

const moe_gpu_command *moe_next_command(const moe_command_list *list, const moe_gpu_command *c)
{
    size_t at = c ? (size_t)((const uint8_t *)c - list->data) + c->bytes : 0;
    return at < list->bytes ? (const moe_gpu_command *)(list->data + at) : NULL;
}

void moe_queue_command(moe_device *d, const moe_gpu_command *c)
{
    if (c->kind == MOE_COMMAND_LAUNCH)
        d->driver->launch(d, &c->launch, c->job);
    else
        d->driver->copy(d, MOE_COMPUTE_STREAM, &c->copy);
}
