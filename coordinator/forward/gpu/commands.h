/*
 * What the device is to do, written down. A pass is recorded whole before any of it runs, so that the same list can be
 * recognised in the next pass and replayed as a graph. So whatever changes from token to token is in memory, not here.
 */
#ifndef MOE_FORWARD_GPU_COMMANDS_H
#define MOE_FORWARD_GPU_COMMANDS_H

#include "coordinator/forward/gpu/drivers/driver.h"
#include "coordinator/forward/profile/profile.h"

/* The most commands in a graph that waits for the host. The self-test finds whether one so large can be launched. */
enum { MOE_LARGEST_GRAPH = 48 };

typedef enum {
    MOE_COMMAND_LAUNCH,
    MOE_COMMAND_COPY,
    MOE_COMMAND_SIGNAL, /* the mailbox holds the inputs of the next step of the workers */
    MOE_COMMAND_WAIT,   /* until it holds their outputs */
} moe_command_kind;

/* Unused bytes are zeros, so lists can be compared as memory. */
typedef struct {
    moe_command_kind kind;
    moe_phase phase;
    size_t bytes; /* up to the next command */
    union {
        moe_launch launch;
        moe_copy copy;
        int step;
    };
    uint64_t job[];
} moe_gpu_command;

/* Starts as {0}. Once it has run out of memory, it takes nothing more. */
typedef struct {
    uint8_t *data;
    size_t bytes, capacity;
    int count;
    bool failed;
} moe_command_list;

/* The kernel reads no more of its job than `used_bytes`. */
void moe_add_launch(moe_command_list *list, moe_phase phase, moe_launch launch, const void *job, size_t used_bytes);
void moe_add_copy(moe_command_list *list, moe_address to, moe_address from, size_t bytes);
void moe_add_hand_off(moe_command_list *list, moe_command_kind kind, int step);

/* Empties the list. Fails if it had run out of memory. */
moe_status moe_clear_commands(moe_command_list *list, moe_error *err);

/* The first for NULL, and NULL after the last. */
const moe_gpu_command *moe_next_command(const moe_command_list *list, const moe_gpu_command *c);

/* Gives a launch or a copy to the compute stream. */
void moe_queue_command(moe_device *d, const moe_gpu_command *c);

static inline int moe_groups_for(int64_t n, int each)
{
    return (int)((n + each - 1) / each);
}

#endif
