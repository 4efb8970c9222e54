#include "base/affinity.h"

#include <stdlib.h>

/* Estimated speeds, where a performance core is 1. An error costs little: a node's threads claim work dynamically. */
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
    return a->node != b->node ? a->node - b->node : a->l3 != b->l3 ? a->l3 - b->l3 : a->cpu - b->cpu;
}

/* Puts the CPUs to use first in `list`, sorted by node and L3 cache, and returns how many. */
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
        for (int node = 0; node < n; node++) {
            left -= full[node] ? caps[node] : 0;
            speed += full[node] ? 0 : speeds[node];
        }
        again = false;
        for (int node = 0; node < n; node++) {
            shares[node] = full[node] ? caps[node] : left * speeds[node] / speed;
            if (shares[node] > caps[node])
                again = full[node] = true;
        }
    }
}

/* If the weights exceed the memory of all nodes together, each node's share follows its memory and not its speed. */
static void share_out(const candidate *list, uint64_t weight_bytes, moe_affinity *a)
{
    double speeds[MOE_MAX_NODES] = {0}, caps[MOE_MAX_NODES], shares[MOE_MAX_NODES], room = 0, from = 0;
    for (int i = 0; i < a->n_cores; i++)
        speeds[a->cores[i].node] += list[i].speed;
    for (int node = 0; node < a->n_nodes; node++) {
        uint64_t bytes = list[a->nodes[node].first_core].cpu.node_bytes;
        room += caps[node] = bytes ? USABLE_MEMORY * bytes / (weight_bytes + 1.0) : 1;
    }
    for (int node = 0; room < 1 && node < a->n_nodes; node++)
        caps[node] /= room;
    fill(speeds, caps, a->n_nodes, shares);
    for (int node = 0; node < a->n_nodes; node++) {
        a->nodes[node].from = from;
        a->nodes[node].to = from += shares[node];
    }
    for (int i = 0; i < a->n_cores; i++)
        a->cores[i].share = shares[a->cores[i].node] * list[i].speed / speeds[a->cores[i].node];
}

static void form_groups(const candidate *list, moe_affinity *a)
{
    for (int i = 0; i < a->n_cores; i++) {
        moe_node *node = &a->nodes[a->cores[i].node];
        if (i == node->first_core)
            node->first_group = a->n_groups;
        if (i == node->first_core || list[i].cpu.l3 != list[i - 1].cpu.l3 ||
            a->groups[a->n_groups - 1].n_cores == MOE_MAX_GROUP_CORES) {
            a->groups[a->n_groups++].first_core = i;
            node->n_groups++;
        }
        a->cores[i].group = a->n_groups - 1;
        a->groups[a->n_groups - 1].n_cores++;
    }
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
    form_groups(list, out);
    share_out(list, weight_bytes, out);
}
