/*
 * Runs the team, the batons, the barrier and aborts on threads, with plain data passing through them as activations do.
 * ThreadSanitizer follows the C11 orderings and not the CPU's, so what it accepts here holds on Arm too.
 */
#include "coordinator/experts/plan.h"
#include "coordinator/threads/team.h"
#include "shm/baton.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = 300, ROWS = 40, ABORT_EVERY = 7 };

typedef struct {
    moe_exchange x;
    moe_work_queue queues[2][2]; /* for each half, as if the threads were in two groups */
    sem_t parked;
    int drafts[ROWS + 1], inputs[ROWS], hidden[ROWS], outputs[ROWS];
    int64_t marks[MOE_MAX_THREADS]; /* [worker thread]: written before the barrier, and read by a neighbour after it */
    atomic_int marked;
    int value;
    atomic_int wrong;
    uint32_t step;
    bool closing;
} world;

static world w;
static bool skip_barrier;

void moe_topology_pin(const moe_topology *t, int cpu)
{
    (void)t;
    (void)cpu;
}

static void report(void *context)
{
    (void)context;
    sem_post(&w.parked);
}

static void compute(int half, int thread)
{
    moe_work_item rows = {.units = ROWS, .unit_cost = 1};
    moe_claimer claimer = {w.queues[half], 2, thread % 2, &rows, 1, .max_units = 3};
    for (moe_claim c; moe_work_claim(&claimer, &c);) {
        for (int row = c.first; row < c.first + c.count; row++) {
            if (half)
                w.outputs[row] = w.hidden[ROWS - 1 - row] + 1;
            else
                w.hidden[row] = 2 * w.inputs[ROWS - 1 - row];
        }
    }
}

static void check_neighbour(int thread)
{
    int neighbour = thread + 1 < w.x.n_threads ? thread + 1 : w.x.n_cores;
    atomic_fetch_add_explicit(&w.wrong, w.marks[neighbour] != w.value, memory_order_relaxed);
}

/*
 * The planted race: a barrier that waits, but orders nothing. No thread releases or acquires between its write and its
 * read, so whatever the scheduling, each read comes after the neighbour's write in time and not in C11's order.
 */
static void meet_without_ordering(void)
{
    atomic_fetch_add_explicit(&w.marked, 1, memory_order_relaxed);
    while (atomic_load_explicit(&w.marked, memory_order_relaxed) < w.x.n_threads - w.x.n_cores)
        sched_yield();
}

static void *work(void *argument)
{
    moe_baton_state *baton = argument;
    int thread = (int)(baton->thread - w.x.threads);
    for (moe_baton_park(baton, report, NULL); !w.closing; moe_baton_park(baton, report, NULL)) {
        while (moe_baton_begin(baton)) {
            compute(0, thread);
            w.marks[thread] = w.value;
            if (skip_barrier) {
                meet_without_ordering();
                check_neighbour(thread);
            }
            if (!moe_baton_meet(baton))
                break;
            check_neighbour(thread);
            compute(1, thread);
            moe_baton_end(baton);
        }
    }
    return NULL;
}

static void resume(bool closing)
{
    for (int i = 0; i < w.x.n_workers; i++)
        sem_wait(&w.parked);
    w.closing = closing;
    w.step = 0;
    moe_baton_resume(&w.x);
}

static void *abort_soon(void *unused)
{
    usleep(w.value % 200);
    moe_baton_abort(&w.x);
    return unused;
}

static void lend(void *context, int core)
{
    (void)context;
    moe_baton_lend(&w.x, core, w.step);
}

static void produce(void *context, int row, int core)
{
    (void)context;
    (void)core;
    w.inputs[row] = w.drafts[ROWS - 1 - row] + w.drafts[ROWS];
}

static void draft(void *context, int row, int core)
{
    (void)context;
    (void)core;
    w.drafts[row] = ROWS - 1 - row;
}

static void add_value(void *context)
{
    (void)context;
    w.drafts[ROWS] = w.value + w.drafts[ROWS - 1];
}

/* The second stage reads what other threads wrote in the first, and what the last of them added. */
static void produce_in_stages(void *team, int core)
{
    moe_team_share(team, core, MOE_FIRST_STAGE, MOE_ALL_NODES, &(moe_loop){ROWS, 3, draft, NULL});
    moe_team_meet(team, core, core % 3 < 2, add_value, NULL);
    if (core % 3 < 2)
        moe_team_share(team, core, MOE_SECOND_STAGE, MOE_ALL_NODES, &(moe_loop){ROWS, 3, produce, NULL});
}

static void attempt(moe_team *team)
{
    w.step++;
    for (int i = 0; i < 4; i++)
        w.queues[i / 2][i % 2] = (moe_work_queue){0, i % 2, 1 + i % 2};
    moe_team_run(team, lend, NULL);
}

static void take_step(moe_team *team)
{
    moe_team_run(team, produce_in_stages, team);
    if (w.value % ABORT_EVERY == 0) {
        pthread_t supervisor;
        pthread_create(&supervisor, NULL, abort_soon, NULL);
        attempt(team);
        pthread_join(supervisor, NULL);
        resume(false);
    }
    attempt(team);
    for (int row = 0; row < ROWS; row++)
        w.wrong += w.outputs[row] != 2 * (w.value + row) + 1;
}

static int run(int nodes, int cores, int workers, bool spin)
{
    static moe_machine machine;
    static moe_affinity affinity;
    static moe_baton_state batons[MOE_MAX_THREADS];
    static pthread_t handles[MOE_MAX_THREADS];
    machine.n_cpus = cores;
    machine.quota = spin ? cores : 0;
    for (int i = 0; i < cores; i++)
        machine.cpus[i] = (moe_cpu){.cpu = i, .node = i % nodes, .l3 = i / 4};
    moe_plan_affinity(&machine, cores, 0, &affinity);
    memset(&w, 0, sizeof w);
    sem_init(&w.parked, 0, 0);
    w.x.n_workers = workers;
    w.x.aborted = 1; /* until the first resume */
    w.x.oversubscribed = affinity.oversubscribed;
    moe_plan_workers(&affinity, &w.x);
    for (moe_worker_plan *plan = w.x.workers; plan < w.x.workers + workers; plan++) {
        for (int t = plan->first_thread; t < plan->first_thread + plan->n_threads; t++) {
            batons[t] = (moe_baton_state){.exchange = &w.x, .plan = plan, .thread = &w.x.threads[t]};
            pthread_create(&handles[t], NULL, work, &batons[t]);
        }
    }
    moe_team *team;
    if (moe_team_open(NULL, &affinity, &team, &(moe_error){""}) != MOE_OK)
        abort();
    resume(false);
    for (w.value = 1; w.value <= (skip_barrier ? 1 : STEPS); w.value++)
        take_step(team);
    moe_team_close(team);
    moe_baton_abort(&w.x);
    resume(true);
    for (int t = cores; t < w.x.n_threads; t++)
        pthread_join(handles[t], NULL);
    printf("%d nodes, %d cores, %d workers: %d wrong values\n", nodes, cores, workers, w.wrong);
    return w.wrong;
}

int main(int argc, char **argv)
{
    skip_barrier = argc > 1 && strcmp(argv[1], "--skip-barrier") == 0;
    if (skip_barrier) /* on one worker, whose threads all run at once */
        return run(1, 2, 1, true);
    return run(1, 2, 1, true) + run(2, 2, 2, true) + run(2, 6, 2, false) + run(1, 2, 5, false) + run(3, 5, 2, false) !=
           0;
}
