#include "base/affinity.h"

#include <stdlib.h>

/* What a core adds, where a performance core is 1. These are estimates; within a node, claims even out any error. */
static const double SLOW_SPEED = 0.5, SIBLING_SPEED = 0.25;
static const double USABLE_MEMORY = 0.9;

typedef struct {
    moe_cpu cpu;
    int tier;  /* lower tiers are taken first */
    int order; /* among the CPUs of its node in the same tier */
    double speed;
} candidate;

static int by_preference(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return a->tier != b->tier     ? a->tier - b->tier
           : a->order != b->order ? a->order - b->order
                                  : a->cpu.node - b->cpu.node;
}

static int by_place(const void *left, const void *right)
{
    const moe_cpu *a = &((const candidate *)left)->cpu, *b = &((const candidate *)right)->cpu;
    return a->node != b->node ? a->node - b->node : a->cpu - b->cpu;
}

/* Returns how many. */
static int choose(const moe_machine *m, int threads, candidate *list)
{
    for (int i = 0; i < m->n_cpus; i++) {
        moe_cpu cpu = m->cpus[i];
        list[i] = (candidate){cpu, 2 * cpu.sibling + cpu.slow, 0,
                              (cpu.slow ? SLOW_SPEED : 1) * (cpu.sibling ? SIBLING_SPEED : 1)};
        for (int j = 0; j < i; j++)
            list[i].order += list[j].cpu.node == cpu.node && list[j].tier == list[i].tier;
    }
    qsort(list, m->n_cpus, sizeof *list, by_preference);
    if (!threads)
        for (threads = 1; threads < m->n_cpus && threads < m->quota && !list[threads].cpu.sibling;)
            threads++;
    for (int i = m->n_cpus; i < threads; i++)
        list[i] = list[i - m->n_cpus];
    qsort(list, threads, sizeof *list, by_place);
    return threads;
}

/* Shares in proportion to `speeds`, except that none exceeds its cap. The caps add up to at least 1. */
static void fill(const double *speeds, const double *caps, int n, double *shares)
{
    bool full[MOE_MAX_NODES] = {0};
    for (bool again = true; again;) {
        double left = 1, speed = 0;
        for (int d = 0; d < n; d++) {
            left -= full[d] ? caps[d] : 0;
            speed += full[d] ? 0 : speeds[d];
        }
        again = false;
        for (int d = 0; d < n; d++) {
            shares[d] = full[d] ? caps[d] : left * speeds[d] / speed;
            if (shares[d] > caps[d])
                again = full[d] = true;
        }
    }
}

/* Weights that do not fit at all are shared out by memory alone. */
static void share_out(const candidate *list, uint64_t weight_bytes, moe_affinity *s)
{
    double speeds[MOE_MAX_NODES] = {0}, caps[MOE_MAX_NODES], shares[MOE_MAX_NODES], room = 0, from = 0;
    for (int i = 0; i < s->n_cores; i++)
        speeds[s->cores[i].node] += list[i].speed;
    for (int d = 0; d < s->n_nodes; d++) {
        uint64_t bytes = list[s->nodes[d].first_core].cpu.node_bytes;
        room += caps[d] = bytes ? USABLE_MEMORY * bytes / (weight_bytes + 1.0) : 1;
    }
    for (int d = 0; room < 1 && d < s->n_nodes; d++)
        caps[d] /= room;
    fill(speeds, caps, s->n_nodes, shares);
    for (int d = 0; d < s->n_nodes; d++) {
        s->nodes[d].from = from;
        s->nodes[d].to = from += shares[d];
    }
    for (int i = 0; i < s->n_cores; i++)
        s->cores[i].share = shares[s->cores[i].node] * list[i].speed / speeds[s->cores[i].node];
}

void moe_plan_affinity(const moe_machine *machine, int threads, uint64_t weight_bytes, moe_affinity *out)
{
    candidate list[MOE_MAX_CORES] = {0};
    threads = choose(machine, threads, list);
    *out = (moe_affinity){.n_cores = threads, .oversubscribed = threads > machine->n_cpus || threads > machine->quota};
    for (int i = 0; i < threads; i++) {
        int node = list[i].cpu.node;
        if (i == 0 || (node != list[i - 1].cpu.node && out->n_nodes < MOE_MAX_NODES))
            out->nodes[out->n_nodes++] =
                (moe_node){.number = node, .bind_to = machine->real ? node : MOE_ANY_NODE, .first_core = i};
        out->nodes[out->n_nodes - 1].n_cores++;
        out->cores[i] = (moe_core){.cpu = list[i].cpu.cpu, .node = out->n_nodes - 1};
    }
    share_out(list, weight_bytes, out);
}
