/* A thread that starts the workers, and replaces any that dies or stops answering. All calls are thread-safe. */
#ifndef MOE_EXPERTS_SUPERVISOR_H
#define MOE_EXPERTS_SUPERVISOR_H

#include "shm/protocol.h"

#include <sys/types.h>

/* Ends every message about a bad pack. */
#define MOE_PACK_REMEDY "; using the model instead. Run moerun pack again"

typedef struct moe_supervisor moe_supervisor;

/* Borrows the exchange, whose plans name the shards. `on_warning` may be NULL, and is called on the new thread. */
moe_status moe_supervisor_open(moe_exchange *x, int exchange_fd, void (*on_warning)(const char *message),
                               moe_supervisor **out, moe_error *err);

/* Accepts NULL. No worker outlives it. */
void moe_supervisor_close(moe_supervisor *s);

/*
 * For an aborted exchange, outside moe_baton_lend: waits at most `timeout_ms` for all workers to park, and resumes
 * them. Fails, now and ever after, if a worker cannot be kept alive.
 */
moe_status moe_supervisor_resume(moe_supervisor *s, int timeout_ms, bool *resumed, moe_error *err);

/* A worker is given up on only during a step, after ten failures with no step ended in between. The load is a step
 * that begins when the supervisor is opened. */
void moe_supervisor_begin_step(moe_supervisor *s);
void moe_supervisor_end_step(moe_supervisor *s);

/* Whether every worker has started, and answers. It never waits. */
bool moe_supervisor_is_healthy(const moe_supervisor *s);

uint64_t moe_supervisor_restarts(const moe_supervisor *s);

pid_t moe_supervisor_pid(moe_supervisor *s, int worker);

#endif
