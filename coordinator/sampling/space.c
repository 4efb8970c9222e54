#include "coordinator/sampling/space.h"

#include "base/numbers.h"

#include <stdlib.h>

/* Fewer items are scanned in less time than it takes to hand them to another thread. */
enum { LEAST_PART = 2048 };

moe_status moe_sampling_space_open(int32_t n_vocab, moe_sampling_threads threads, moe_sampling_space *out,
                                   moe_error *err)
{
    *out = (moe_sampling_space){threads, malloc(n_vocab * sizeof(moe_candidate)), malloc(n_vocab * sizeof(float))};
    return out->candidates && out->notes ? MOE_OK : moe_fail(err, MOE_ENOMEM, "out of memory");
}

void moe_sampling_space_close(moe_sampling_space *space)
{
    free(space->candidates);
    free(space->notes);
}

int moe_count_parts(const moe_sampling_space *space, size_t n)
{
    return (int)moe_max(1, moe_min((int64_t)n / LEAST_PART, moe_min(space->threads.count, MOE_MAX_PARTS)));
}

static size_t start_of(size_t n, int index, int parts)
{
    return index == parts ? n : n * index / parts / MOE_PART_ALIGNMENT * MOE_PART_ALIGNMENT;
}

moe_part moe_part_of(const moe_sampling_space *space, size_t n, int index)
{
    int parts = moe_count_parts(space, n);
    size_t first = start_of(n, index, parts);
    return (moe_part){index, first, start_of(n, index + 1, parts) - first};
}

typedef struct {
    const moe_sampling_space *space;
    size_t n;
    void (*task)(void *job, moe_part part);
    void *job;
} loop;

static void run_part(void *context, int index, int core)
{
    (void)core;
    const loop *l = context;
    l->task(l->job, moe_part_of(l->space, l->n, index));
}

int moe_for_parts(const moe_sampling_space *space, size_t n, void (*task)(void *job, moe_part part), void *job)
{
    int parts = moe_count_parts(space, n);
    if (parts > 1)
        space->threads.run(space->threads.context, parts, run_part, &(loop){space, n, task, job});
    else
        task(job, (moe_part){0, 0, n});
    return parts;
}
