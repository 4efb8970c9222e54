#include "coordinator/threads/team.h"

#include "shm/event.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_COPIED_ROWS = 16 };

/* What the threads of one domain contend for. Only one of them touches another node's line in a dispatch. */
typedef struct {
    moe_event started;
    moe_tally finished;
    _Alignas(64) atomic_int next; /* of the loop under way; relaxed, since it hands out indices and no data */
    int end;
} squad;

struct moe_team {
    squad squads[MOE_MAX_DOMAINS];
    moe_event finished;                     /* each squad posts once in a dispatch */
    _Alignas(64) void (*task)(void *, int); /* NULL ends the threads */
    void *context;
    uint32_t epoch;
    const moe_topology *topology;
    const moe_seating *seating;
    atomic_int seats_taken;
    int n_helpers;
    pthread_t helpers[MOE_MAX_SEATS];
};

static void take_part(moe_team *t, int seat)
{
    int d = t->seating->seats[seat].domain;
    t->task(t->context, seat);
    if (moe_tally_arrive(&t->squads[d].finished, t->seating->domains[d].n_seats))
        moe_event_post(&t->finished);
}

static void *help(void *argument)
{
    moe_team *t = argument;
    int seat = atomic_fetch_add(&t->seats_taken, 1) + 1;
    moe_topology_pin(t->topology, t->seating->seats[seat].cpu);
    for (uint32_t epoch = 1;; epoch++) {
        moe_event_await(&t->squads[t->seating->seats[seat].domain].started, epoch, !t->seating->crowded, NULL);
        if (!t->task)
            return NULL;
        take_part(t, seat);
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

/* The posts publish the task and all that it reads; the tallies and `finished` bring its results back. */
static void dispatch(moe_team *t, void (*task)(void *context, int seat), void *context)
{
    t->task = task;
    t->context = context;
    for (int d = t->seating->n_domains - 1; d >= 0; d--)
        moe_event_post(&t->squads[d].started);
}

void moe_team_close(moe_team *t)
{
    if (!t)
        return;
    dispatch(t, NULL, NULL);
    for (int i = 0; i < t->n_helpers; i++)
        pthread_join(t->helpers[i], NULL);
    free(t);
}

void moe_team_run(moe_team *t, void (*task)(void *context, int seat), void *context)
{
    dispatch(t, task, context);
    take_part(t, 0);
    t->epoch += t->seating->n_domains;
    moe_event_await(&t->finished, t->epoch, !t->seating->crowded, NULL);
}

static void run_as_crew(void *team, void (*task)(void *context, int seat), void *context)
{
    moe_team_run(team, task, context);
}

moe_crew moe_team_crew(moe_team *t)
{
    return (moe_crew){run_as_crew, t};
}

static void assign(squad *s, int first, int end)
{
    atomic_store_explicit(&s->next, first, memory_order_relaxed);
    s->end = end;
}

/* The next index, or -1. The load keeps threads that find nothing left from taking the line away from each other. */
static int claim(squad *s)
{
    if (atomic_load_explicit(&s->next, memory_order_relaxed) >= s->end)
        return -1;
    int index = atomic_fetch_add_explicit(&s->next, 1, memory_order_relaxed);
    return index < s->end ? index : -1;
}

typedef struct {
    moe_team *team;
    int n, grain;
    void (*task)(void *, int, int);
    void *context;
} loop;

/* A thread finishes its own domain's grains, and then helps the others. */
static void run_loop(void *context, int seat)
{
    const loop *l = context;
    const moe_seating *s = l->team->seating;
    for (int d = 0; d < s->n_domains; d++)
        for (int g; (g = claim(&l->team->squads[(s->seats[seat].domain + d) % s->n_domains])) >= 0;)
            for (int i = g * l->grain; i < l->n && i - g * l->grain < l->grain; i++)
                l->task(l->context, i, seat);
}

void moe_team_for(moe_team *t, int n, int grain, void (*task)(void *context, int index, int seat), void *context)
{
    if (n <= grain) {
        for (int i = 0; i < n; i++)
            task(context, i, 0);
        return;
    }
    const moe_seating *s = t->seating;
    int64_t grains = (n - 1) / grain + 1;
    for (int d = 0; d < s->n_domains; d++) {
        int first = s->domains[d].first_seat, end = first + s->domains[d].n_seats;
        assign(&t->squads[d], (int)(grains * first / s->n_seats), (int)(grains * end / s->n_seats));
    }
    moe_team_run(t, run_loop, &(loop){t, n, grain, task, context});
}

typedef struct {
    moe_team *team;
    void (*task)(void *, int, int, int);
    void *context;
} domain_loop;

static void run_domain_loop(void *context, int seat)
{
    const domain_loop *l = context;
    int d = l->team->seating->seats[seat].domain;
    for (int index; (index = claim(&l->team->squads[d])) >= 0;)
        l->task(l->context, d, index, seat);
}

void moe_team_for_domains(moe_team *t, const int *counts, void (*task)(void *context, int domain, int index, int seat),
                          void *context)
{
    for (int d = 0; d < t->seating->n_domains; d++)
        assign(&t->squads[d], 0, counts[d]);
    moe_team_run(t, run_domain_loop, &(domain_loop){t, task, context});
}

typedef struct {
    const moe_seating *seating;
    int rows;
    void (*copy)(void *, int, int);
    void *context;
} copying;

static void copy_slice(void *context, int seat)
{
    const copying *c = context;
    int d = c->seating->seats[seat].domain;
    const moe_domain *domain = &c->seating->domains[d];
    for (int row = seat - domain->first_seat; row < c->rows; row += domain->n_seats)
        c->copy(c->context, d, row);
}

bool moe_team_copy_rows(moe_team *t, int rows, void (*copy)(void *context, int domain, int row), void *context)
{
    if (t->seating->n_domains == 1 || rows < MIN_COPIED_ROWS)
        return false;
    moe_team_run(t, copy_slice, &(copying){t->seating, rows, copy, context});
    return true;
}
