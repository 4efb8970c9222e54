#include "tools/bench/counter/simulation.h"

#include "shm/protocol.h"

#include <pthread.h>
#include <stdlib.h>
#include <ucontext.h>

enum { STACK_BYTES = 256 << 10 };

typedef struct {
    ucontext_t context;
    double clock;
    void *(*run)(void *);
    void *argument;
    const moe_event *awaited;
    bool is_meeting;
} thread;

int fork_joins, barriers;

static thread threads[MOE_MAX_THREADS], *current = threads;
static thread *ready[MOE_MAX_THREADS]; /* a heap, without the current thread */
static int n_threads = 1, n_ready;

double simulated_clock(void)
{
    return current->clock;
}

void charge(double macs)
{
    current->clock += macs;
}

static void make_ready(thread *t)
{
    int at = n_ready++;
    for (; at && t->clock < ready[(at - 1) / 2]->clock; at = (at - 1) / 2)
        ready[at] = ready[(at - 1) / 2];
    ready[at] = t;
}

static void run_earliest(void)
{
    if (!n_ready)
        abort(); /* a deadlock */
    thread *from = current, *last = ready[--n_ready];
    current = ready[0];
    int at = 0;
    for (int child; (child = 2 * at + 1) < n_ready; at = child) {
        child += child + 1 < n_ready && ready[child + 1]->clock < ready[child]->clock;
        if (last->clock <= ready[child]->clock)
            break;
        ready[at] = ready[child];
    }
    ready[at] = last;
    swapcontext(&from->context, &current->context);
}

/* Returns when no other thread can do anything before this one's time. */
static void await_turn(void)
{
    if (n_ready && ready[0]->clock < current->clock) {
        make_ready(current);
        run_earliest();
    }
}

static void start(void)
{
    current->run(current->argument);
}

WRAP(int, pthread_create, pthread_t *handle, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)
{
    (void)handle, (void)attributes;
    thread *t = &threads[n_threads++];
    *t = (thread){.clock = current->clock, .run = run, .argument = argument};
    getcontext(&t->context);
    t->context.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
    makecontext(&t->context, start, 0);
    make_ready(t);
    return 0;
}

WRAP(void, moe_event_post, moe_event *e)
{
    await_turn();
    e->count++;
    for (thread *t = threads; t < threads + n_threads; t++) {
        if (t->awaited == e) {
            t->awaited = NULL;
            t->clock = current->clock;
            make_ready(t);
        }
    }
}

/* Batons can be aborted, so any other wait of the team's first thread is a meeting or a join. */
WRAP(bool, moe_event_await, moe_event *e, uint32_t epoch, bool spin, const _Atomic uint32_t *aborted)
{
    (void)spin;
    fork_joins += current == threads && !aborted && !current->is_meeting;
    await_turn();
    while ((int32_t)(e->count - epoch) < 0) {
        current->awaited = e;
        run_earliest();
    }
    return true;
}

WRAP(bool, moe_tally_arrive, moe_tally *t, int n)
{
    await_turn();
    return real_moe_tally_arrive(t, n);
}

WRAP(void, moe_team_meet, moe_team *t, int core, bool waits, void (*last)(void *context), void *context)
{
    barriers += core == 0;
    current->is_meeting = true;
    real_moe_team_meet(t, core, waits, last, context);
    current->is_meeting = false;
}

WRAP(bool, moe_work_claim, moe_claimer *c, moe_claim *out)
{
    await_turn();
    return real_moe_work_claim(c, out);
}
