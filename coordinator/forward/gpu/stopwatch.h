/* Times what the device does in a list, for --profile and --trace, with markers between its commands. */
#ifndef MOE_FORWARD_GPU_STOPWATCH_H
#define MOE_FORWARD_GPU_STOPWATCH_H

#include "coordinator/forward/gpu/drivers/driver.h"
#include "coordinator/forward/profile/recorder.h"

enum { MOE_UNTIMED = -1 };

/* Starts as {0}. */
typedef struct {
    moe_device *device;
    bool running;
    uint64_t start_ns;
    struct moe_mark *marks;
    int n_marks, capacity;
} moe_stopwatch;

/* Unless it is `wanted`, the other calls do nothing until the next start. The device must be idle. */
void moe_stopwatch_start(moe_stopwatch *s, moe_device *d, bool wanted);

/* The stream's time since its last mark counts for `label`: a moe_phase, a moe_device_activity or MOE_UNTIMED. */
void moe_stopwatch_mark(moe_stopwatch *s, moe_stream stream, int label);

/* Once all marks have been passed. */
void moe_stopwatch_report(moe_stopwatch *s, moe_recorder *r);

void moe_stopwatch_free(moe_stopwatch *s);

#endif
