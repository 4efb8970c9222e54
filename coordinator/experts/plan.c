#include "coordinator/experts/plan.h"

#include "base/memory.h"

typedef struct {
    int first, count;
} core_range;

/* With at least one worker for each node, none spans two. With more workers than cores, several share a core. */
static core_range cores_of(const moe_affinity *affinity, int workers, int w)
{
    core_range all = {0, affinity->n_cores};
    if (workers >= affinity->n_nodes) {
        int nodes = affinity->n_nodes, node = w * nodes / workers;
        int first_worker = (node * workers + nodes - 1) / nodes;
        all = (core_range){affinity->nodes[node].first_core, affinity->nodes[node].n_cores};
        workers = ((node + 1) * workers + nodes - 1) / nodes - first_worker;
        w -= first_worker;
    }
    int first = w * all.count / workers;
    return (core_range){all.first + first, workers > all.count ? 1 : (w + 1) * all.count / workers - first};
}

static void group_threads(const moe_affinity *affinity, core_range cores, moe_worker_plan *plan, moe_thread *all)
{
    for (int i = 0; i < cores.count; i++) {
        int group = affinity->cores[cores.first + i].group;
        const moe_core_group *g = &affinity->groups[group];
        int first = (int)moe_max(g->first_core - cores.first, 0);
        moe_thread *t = &all[plan->first_thread + i];
        t->group = group - affinity->cores[cores.first].group;
        t->group_first = plan->first_thread + first;
        t->group_threads = (int)moe_min(g->first_core + g->n_cores - cores.first, cores.count) - first;
        plan->n_groups = t->group + 1;
    }
}

void moe_plan_workers(const moe_affinity *affinity, moe_exchange *x)
{
    int last[MOE_MAX_CORES] = {0}, sharers[MOE_MAX_CORES] = {0}, next = affinity->n_cores;
    for (int core = 0; core < affinity->n_cores; core++) {
        x->threads[core] = (moe_thread){
            .core = core, .cpu = affinity->cores[core].cpu, .before = MOE_NO_THREAD, .after = MOE_NO_THREAD};
        last[core] = core;
    }
    for (int w = 0; w < x->n_workers; w++) {
        core_range cores = cores_of(affinity, x->n_workers, w);
        int node = affinity->cores[cores.first].node;
        bool on_one_node = affinity->cores[cores.first + cores.count - 1].node == node;
        x->workers[w].bind_to = on_one_node ? affinity->nodes[node].bind_to : MOE_ANY_NODE;
        x->workers[w].node = node;
        x->workers[w].first_thread = next;
        x->workers[w].n_threads = cores.count;
        for (int core = cores.first; core < cores.first + cores.count; core++, next++) {
            x->threads[next] = (moe_thread){
                .core = core, .cpu = affinity->cores[core].cpu, .before = last[core], .after = MOE_NO_THREAD};
            x->threads[last[core]].after = next;
            last[core] = next;
            sharers[core]++;
        }
        group_threads(affinity, cores, &x->workers[w], x->threads);
    }
    x->n_cores = affinity->n_cores;
    x->n_threads = next;

    double share = 0;
    for (int w = 0; w < x->n_workers; w++) {
        core_range cores = cores_of(affinity, x->n_workers, w);
        x->workers[w].portion.from = share;
        for (int core = cores.first; core < cores.first + cores.count; core++)
            share += affinity->cores[core].share / sharers[core];
        x->workers[w].portion.to = share;
    }
}
