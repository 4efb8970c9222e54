/*
 * Writes --trace: a JSON array in Chrome's trace event format, which Perfetto opens even if its end is missing.
 * One thread at a time uses a timeline. Without a file the calls do nothing; the file's owner checks it for errors.
 */
#ifndef MOE_FORWARD_PROFILE_TIMELINE_H
#define MOE_FORWARD_PROFILE_TIMELINE_H

#include "coordinator/forward/profile/profile.h"

#include <stdio.h>

typedef struct {
    FILE *file;
    moe_exchange *exchange; /* NULL without workers */
    uint64_t origin_ns, n_reads;
    bool has_device; /* and its tracks are named */
} moe_timeline;

void moe_timeline_begin(moe_timeline *t, FILE *file);

/* Names the workers' tracks. Their spans are gathered from then on. */
void moe_timeline_watch(moe_timeline *t, moe_exchange *x);

/* What the coordinator did. The names are written as they are. */
void moe_timeline_span(moe_timeline *t, const char *name, const char *key, int value, uint64_t start_ns,
                       uint64_t end_ns);
void moe_timeline_phase(moe_timeline *t, moe_phase phase, uint64_t start_ns, uint64_t end_ns);

/* What a GPU did: a moe_phase or a moe_device_activity. */
void moe_timeline_device(moe_timeline *t, int activity, uint64_t start_ns, uint64_t end_ns);

/* Takes what the workers have recorded. */
void moe_timeline_gather(moe_timeline *t);

/* Leaves the file with whole events only, in case the process is killed. */
void moe_timeline_flush(moe_timeline *t);

/* Call it while the exchange is still mapped. */
void moe_timeline_end(moe_timeline *t);

#endif
