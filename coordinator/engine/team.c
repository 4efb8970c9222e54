#include "coordinator/engine/team.h"

#include "shm/event.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct moe_team {
    moe_event started, finished;
    void (*task)(void *, int); /* NULL ends the threads */
    void *context;
    uint32_t epoch;
    const moe_topology *topology;
    const moe_seating *seating;
    atomic_int seats_taken;
    int n_helpers;
    pthread_t helpers[MOE_MAX_SEATS];
};

static void *help(void *argument)
{
    moe_team *t = argument;
    int seat = atomic_fetch_add(&t->seats_taken, 1) + 1;
    moe_topology_pin(t->topology, t->seating->seats[seat].cpu);
    for (uint32_t epoch = 1;; epoch++) {
        moe_event_await(&t->started, epoch, !t->seating->crowded, NULL);
        if (!t->task)
            return NULL;
        t->task(t->context, seat);
        moe_event_post(&t->finished);
    }
}

moe_status moe_team_open(const moe_topology *topology, const moe_seating *seating, moe_team **out, moe_error *err)
{
    *out = NULL;
    moe_team *t = aligned_alloc(_Alignof(moe_team), sizeof *t);
    if (!t)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    *t = (moe_team){.topology = topology, .seating = seating};
    for (; t->n_helpers + 1 < seating->n_seats; t->n_helpers++) {
        int cause = pthread_create(&t->helpers[t->n_helpers], NULL, help, t);
        if (cause) {
            moe_team_close(t);
            return moe_fail(err, MOE_ESYSTEM, "cannot start a thread: %s; lower -t", strerror(cause));
        }
    }
    moe_topology_pin(topology, seating->seats[0].cpu);
    *out = t;
    return MOE_OK;
}

void moe_team_close(moe_team *t)
{
    if (!t)
        return;
    t->task = NULL;
    moe_event_post(&t->started);
    for (int i = 0; i < t->n_helpers; i++)
        pthread_join(t->helpers[i], NULL);
    free(t);
}

void moe_team_run(moe_team *t, void (*task)(void *context, int seat), void *context)
{
    t->task = task;
    t->context = context;
    moe_event_post(&t->started);
    task(context, 0);
    t->epoch += t->n_helpers;
    moe_event_await(&t->finished, t->epoch, !t->seating->crowded, NULL);
}

typedef struct {
    _Alignas(64) atomic_int next;
    int n, grain;
    void (*task)(void *, int, int);
    void *context;
} loop;

static void run_loop(void *context, int seat)
{
    loop *l = context;
    for (int first; (first = atomic_fetch_add(&l->next, l->grain)) < l->n;)
        for (int i = first; i < first + l->grain && i < l->n; i++)
            l->task(l->context, i, seat);
}

void moe_team_for(moe_team *t, int n, int grain, void (*task)(void *context, int index, int seat), void *context)
{
    loop l = {.n = n, .grain = grain, .task = task, .context = context};
    if (n <= grain)
        run_loop(&l, 0);
    else
        moe_team_run(t, run_loop, &l);
}
