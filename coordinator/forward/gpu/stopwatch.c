#include "coordinator/forward/gpu/stopwatch.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

typedef struct moe_mark {
    moe_marker marker;
    moe_stream stream;
    int label;
} mark;

void moe_stopwatch_start(moe_stopwatch *s, moe_device *d, bool wanted)
{
    s->device = d;
    s->running = wanted;
    s->n_marks = 0;
    s->start_ns = moe_now_ns();
    moe_stopwatch_mark(s, MOE_COMPUTE_STREAM, MOE_UNTIMED);
}

/* Without memory for a mark, its time counts for the next. */
void moe_stopwatch_mark(moe_stopwatch *s, moe_stream stream, int label)
{
    if (!s->running)
        return;
    if (s->n_marks == s->capacity) {
        int capacity = 2 * s->capacity + 64;
        mark *grown = realloc(s->marks, capacity * sizeof *grown);
        if (!grown)
            return;
        memset(grown + s->capacity, 0, (capacity - s->capacity) * sizeof *grown);
        s->marks = grown;
        s->capacity = capacity;
    }
    mark *m = &s->marks[s->n_marks++];
    m->stream = stream;
    m->label = label;
    s->device->driver->record(s->device, stream, &m->marker);
}

void moe_stopwatch_report(moe_stopwatch *s, moe_recorder *r)
{
    uint64_t last_ns[MOE_STREAMS] = {0};
    for (int i = 1; i < s->n_marks; i++) {
        const mark *m = &s->marks[i];
        uint64_t from = last_ns[m->stream],
                 to = s->device->driver->ns_between(s->device, s->marks[0].marker, m->marker);
        last_ns[m->stream] = to = to > from ? to : from;
        if (m->label == MOE_UNTIMED)
            continue;
        r->profile->device.ns[m->label] += to - from;
        moe_timeline_device(&r->timeline, m->label, s->start_ns + from, s->start_ns + to);
    }
}

void moe_stopwatch_free(moe_stopwatch *s)
{
    for (int i = 0; i < s->capacity; i++)
        s->device->driver->free_marker(s->device, s->marks[i].marker);
    free(s->marks);
}
