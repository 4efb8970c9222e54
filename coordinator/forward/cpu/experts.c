/* The coordinator's side of the workers' pass. */
#include "coordinator/forward/state.h"

#include <string.h>

_Static_assert(MOE_PHASE_STALL - MOE_PHASE_GATE_UP == MOE_STEP_STALL, "the workers' phases stand in the same order");

static unsigned input_kinds(const moe_runtime *e)
{
    const moe_expert_source *m = e->model->experts[e->layer].matrices;
    return moe_kind_bit(m[MOE_GATE].type) | moe_kind_bit(m[MOE_UP].type);
}

static void quantise(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    moe_quantise_row(e, e->ffn_inputs.rows[MOE_INPUT_F32][row], e->model->config.width, input_kinds(e), &e->ffn_inputs,
                     row);
}

static void copy_input(void *engine, int node, int row)
{
    const moe_runtime *e = engine;
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++)
        if (input_kinds(e) >> kind & 1)
            moe_pool_copy_input(e->pool, node, kind, row);
}

static void count_work(moe_runtime *e, int matrix, int n_buckets, moe_phase phase)
{
    const moe_expert_source *m = &e->model->experts[e->layer].matrices[matrix];
    e->profile->bytes[phase] += moe_type_row_bytes(m->type, m->cols) * m->rows * n_buckets;
    e->profile->macs[phase] += (uint64_t)m->rows * m->cols * e->n_live * e->model->config.top_k;
}

/*
 * A worker that spans several nodes has its pages on all of them, so none of its reads counts as local.
 * Each thread's figures cost a cache miss, so unless the profile is thorough the first thread stands for all.
 */
static void record_worker(moe_runtime *e, int w, uint64_t *step_ns)
{
    const moe_exchange *x = moe_pool_exchange(e->pool);
    const moe_worker_plan *plan = &x->workers[w];
    const moe_thread *first = &x->threads[plan->first_thread];
    int n = e->profile->choices ? plan->n_threads : 1;
    int home = e->affinity.cores[first[n - 1].core].node == plan->node ? plan->node : -1;
    for (const moe_thread *h = first; h < first + n; h++) {
        for (int phase = 0; phase < MOE_STEP_PHASES; phase++) {
            step_ns[phase] += h->step_ns[phase] * plan->n_threads / n / x->n_cores;
            e->profile->worker_ns[w] += phase == MOE_STEP_STALL ? 0 : h->step_ns[phase] / n;
        }
        e->profile->barrier_ns[w] += h->barrier_ns / n;
        moe_count_read(e->profile, &e->affinity, h->core, MOE_READ_WEIGHTS, home, h->step_bytes);
    }
}

void moe_collect_counts(moe_runtime *e, moe_profile *p)
{
    for (moe_disk_counter counter = 0; counter < MOE_DISK_COUNTERS; counter++) {
        uint64_t total = moe_pool_disk_total(e->pool, counter);
        p->disk[counter] += total - e->disk_counted[counter];
        e->disk_counted[counter] = total;
    }
    for (int rank = 1; rank < moe_hosts_count(e->hosts); rank++) {
        for (moe_traffic_counter counter = 0; counter < MOE_TRAFFIC_COUNTERS; counter++) {
            uint64_t total = moe_hosts_at(e->hosts, rank)->traffic[counter];
            p->traffic[rank][counter] += total - e->traffic_counted[rank][counter];
            e->traffic_counted[rank][counter] = total;
        }
    }
}

/* Returns how many different experts were chosen. */
static int count_choices(moe_runtime *e)
{
    const moe_config *c = &e->model->config;
    bool seen[MOE_MAX_EXPERTS];
    memset(seen, 0, c->experts);
    int different = 0;
    for (const int32_t *expert = e->chosen; expert < e->chosen + e->n_live * c->top_k; expert++) {
        different += !seen[*expert];
        seen[*expert] = true;
        if (e->profile->choices)
            e->profile->choices[e->layer * c->experts + *expert]++;
    }
    return different;
}

/* The step has been charged to the hand-off, which keeps what the workers do not account for. */
static void record_step(moe_runtime *e, uint64_t whole_ns)
{
    uint64_t step_ns[MOE_STEP_PHASES] = {0};
    for (int w = 0; w < e->settings.workers; w++)
        record_worker(e, w, step_ns);
    for (int phase = 0; phase < MOE_STEP_PHASES; phase++) {
        uint64_t ns = step_ns[phase] < whole_ns ? step_ns[phase] : whole_ns;
        e->profile->ns[MOE_PHASE_GATE_UP + phase] += ns;
        e->profile->ns[MOE_PHASE_HAND_OFF] -= ns;
        whole_ns -= ns;
    }
    moe_collect_counts(e, e->profile);
    int n_buckets = count_choices(e);
    count_work(e, MOE_GATE, n_buckets, MOE_PHASE_GATE_UP);
    count_work(e, MOE_UP, n_buckets, MOE_PHASE_GATE_UP);
    count_work(e, MOE_DOWN, n_buckets, MOE_PHASE_DOWN);
}

moe_status moe_run_experts(moe_runtime *e, moe_error *err)
{
    moe_step step = {.layer = e->layer,
                     .n_tokens = e->n_live,
                     .experts = e->chosen,
                     .n_prefetches = moe_list_prefetches(e),
                     .prefetches = e->prefetches};
    step.prefetch_layer = e->layer + (step.n_prefetches > 0);
    moe_team_for(e->team, e->n_live, MOE_ROW_GRAIN, quantise, e);
    step.copied = moe_team_copy_rows(e->team, e->n_live, copy_input, e);
    moe_lap(e, MOE_PHASE_QUANTISE);
    moe_pool_start(e->pool, &step, e->team);
    moe_lap(e, MOE_PHASE_BUCKET);
    MOE_TRY(moe_pool_await(e->pool, e->team, err));
    uint64_t start = e->lap_ns;
    moe_timeline_gather(&e->timeline);
    moe_lap(e, MOE_PHASE_HAND_OFF);
    record_step(e, e->lap_ns - start);
    return MOE_OK;
}
