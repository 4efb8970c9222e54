/* Starts a worker process, and finds out how it ended. */
#ifndef MOE_POOL_PROCESS_H
#define MOE_POOL_PROCESS_H

#include "shm/protocol.h"

#include <sys/types.h>

/* Not started: {0, -1, -1}. The coordinator keeps the shard's descriptor, so the shard can outlive the worker. */
typedef struct {
    pid_t pid;
    int link_fd, shard_fd;
} moe_process;

/* Runs this program again as worker `index`. The words of MOERUN_WORKER_PREFIX, such as an emulator, go before it. */
moe_status moe_process_start(moe_exchange *x, int exchange_fd, int index, moe_process *p, moe_error *err);

/* Reaps a worker whose link has closed, and says why it ended. Always fails. */
moe_status moe_process_explain(const moe_exchange *x, int index, moe_process *p, moe_error *err);

/* Kills and reaps the worker if it runs, and closes its descriptors. */
void moe_process_close(moe_process *p);

#endif
