#include "coordinator/forward/profile/recorder.h"

#include "base/numbers.h"

_Static_assert(MOE_PHASE_STALL - MOE_PHASE_GATE_UP == MOE_STEP_STALL, "the workers' phases stand in the same order");

void moe_lap(moe_recorder *r, moe_phase phase)
{
    uint64_t now = moe_now_ns();
    r->profile->ns[phase] += now - r->lap_ns;
    moe_timeline_phase(&r->timeline, phase, r->lap_ns, now);
    r->lap_ns = now;
}

void moe_count_read(const moe_recorder *r, int core, moe_read_kind kind, int home, uint64_t bytes)
{
    moe_reads *reads = &r->profile->reads[core];
    (r->affinity->cores[core].node == home ? reads->local : reads->remote)[kind] += bytes;
}

/* Adds what the disks and the network have done since the last call. */
static void collect_counts(moe_recorder *r)
{
    for (moe_disk_counter counter = 0; r->pool && counter < MOE_DISK_COUNTERS; counter++) {
        uint64_t total = moe_pool_disk_total(r->pool, counter);
        r->profile->disk[counter] += total - r->disk_counted[counter];
        r->disk_counted[counter] = total;
    }
    for (int rank = 1; rank < moe_hosts_count(r->hosts); rank++) {
        for (moe_traffic_counter counter = 0; counter < MOE_TRAFFIC_COUNTERS; counter++) {
            uint64_t total = moe_hosts_at(r->hosts, rank)->traffic[counter];
            r->profile->traffic[rank][counter] += total - r->traffic_counted[rank][counter];
            r->traffic_counted[rank][counter] = total;
        }
    }
}

void moe_record_to(moe_recorder *r, moe_profile *profile)
{
    collect_counts(r);
    r->profile = profile ? profile : &r->unrecorded;
}

/*
 * A shard lies on the node of its worker's plan. A worker that spans several nodes has its pages on all of them, so
 * none of its reads counts as local. Each thread's figures cost a cache miss, so unless the profile is thorough the
 * first thread stands for all.
 */
static void record_worker(moe_recorder *r, int w, uint64_t *step_ns)
{
    const moe_exchange *x = moe_pool_exchange(r->pool);
    const moe_worker_plan *plan = &x->workers[w];
    const moe_thread *first = &x->threads[plan->first_thread];
    int n = r->profile->choices ? plan->n_threads : 1;
    int home = r->affinity->cores[first[n - 1].core].node == plan->node ? plan->node : MOE_ANY_NODE;
    for (const moe_thread *t = first; t < first + n; t++) {
        for (int phase = 0; phase < MOE_STEP_PHASES; phase++) {
            step_ns[phase] += t->step_ns[phase] * plan->n_threads / n / x->n_cores;
            r->profile->worker_ns[w] += phase == MOE_STEP_STALL ? 0 : t->step_ns[phase] / n;
        }
        r->profile->barrier_ns[w] += t->barrier_ns / n;
        moe_count_read(r, t->core, MOE_READ_WEIGHTS, home, t->step_bytes);
    }
}

void moe_lap_experts(moe_recorder *r)
{
    uint64_t start = r->lap_ns, step_ns[MOE_STEP_PHASES] = {0};
    moe_timeline_gather(&r->timeline);
    moe_lap(r, MOE_PHASE_HAND_OFF);
    for (int w = 0; w < moe_pool_exchange(r->pool)->n_workers; w++)
        record_worker(r, w, step_ns);
    for (uint64_t phase = 0, left_ns = r->lap_ns - start; phase < MOE_STEP_PHASES; phase++) {
        uint64_t ns = moe_min((int64_t)step_ns[phase], (int64_t)left_ns);
        r->profile->ns[MOE_PHASE_GATE_UP + phase] += ns;
        r->profile->ns[MOE_PHASE_HAND_OFF] -= ns;
        left_ns -= ns;
    }
    collect_counts(r);
}
