#include "shm/baton.h"

#include "base/clock.h"

#include <assert.h>

void moe_baton_lend(moe_exchange *x, int core, uint32_t step)
{
    moe_thread *me = &x->threads[core];
    assert(core < x->n_cores && me->after != MOE_NO_THREAD); /* every core has a worker's thread */
    moe_event_post(&x->threads[me->after].baton);
    moe_event_await(&me->baton, step, false, &x->aborted);
}

void moe_baton_abort(moe_exchange *x)
{
    atomic_store(&x->aborted, 1);
    for (int i = 0; i < x->n_threads; i++)
        moe_event_post(&x->threads[i].baton);
    for (int w = 0; w < x->n_workers; w++)
        moe_event_post(&x->workers[w].released);
}

/* Clearing `sleepers` forgets the threads of a worker that died while they slept. */
static void rewind_event(moe_event *e)
{
    atomic_store(&e->count, 0);
    atomic_store(&e->sleepers, 0);
}

void moe_baton_resume(moe_exchange *x)
{
    assert(x->aborted); /* otherwise threads could be waiting on the events that are reset here */
    for (int i = 0; i < x->n_threads; i++) {
        rewind_event(&x->threads[i].baton);
        atomic_store(&x->threads[i].arrived.arrived, 0);
    }
    for (int w = 0; w < x->n_workers; w++) {
        rewind_event(&x->workers[w].released);
        atomic_store(&x->workers[w].arrived.arrived, 0);
    }
    atomic_store(&x->arrived.arrived, 0);
    atomic_store(&x->aborted, 0);
    moe_event_post(&x->resumed);
}

/* The count is read before the arrival, and the resume needs every arrival, so no thread can miss its resume. */
void moe_baton_park(moe_baton_state *t, void (*report)(void *context), void *context)
{
    uint32_t resumes = atomic_load(&t->exchange->resumed.count);
    if (moe_tally_arrive(&t->plan->parked, t->plan->n_threads))
        report(context);
    moe_event_await(&t->exchange->resumed, resumes + 1, false, NULL);
    t->steps = t->batons = 0;
}

static bool take_baton(moe_baton_state *t)
{
    return moe_event_await(&t->thread->baton, ++t->batons, false, &t->exchange->aborted);
}

bool moe_baton_begin(moe_baton_state *t)
{
    assert(t->batons == t->steps * (t->thread->after == MOE_NO_THREAD ? 1 : 2)); /* out and back, unless it is last */
    t->steps++;
    return take_baton(t);
}

/* A barrier of three levels: a group of threads, the groups of a worker, and the workers. */
bool moe_baton_meet(moe_baton_state *t)
{
    moe_exchange *x = t->exchange;
    moe_tally *in_group = &x->threads[t->thread->group_first].arrived;
    if (moe_tally_arrive(in_group, t->thread->group_threads) &&
        (t->plan->n_groups == 1 || moe_tally_arrive(&t->plan->arrived, t->plan->n_groups)) &&
        moe_tally_arrive(&x->arrived, x->n_workers))
        for (int w = 0; w < x->n_workers; w++)
            moe_event_post(&x->workers[w].released);
    if (t->thread->after != MOE_NO_THREAD) {
        moe_event_post(&x->threads[t->thread->after].baton);
        return take_baton(t);
    }
    uint64_t start = moe_now_ns();
    bool released = moe_event_await(&t->plan->released, t->steps, !x->oversubscribed, &x->aborted);
    t->thread->barrier_ns = moe_now_ns() - start;
    return released;
}

void moe_baton_end(moe_baton_state *t)
{
    moe_event_post(&t->exchange->threads[t->thread->before].baton);
}
