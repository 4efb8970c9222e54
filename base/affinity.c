#include "base/affinity.h"

#include <stdlib.h>

/* What a seat adds, where a performance core is 1. These are estimates; within a node, claims even out any error. */
static const double SLOW_SPEED = 0.5, SIBLING_SPEED = 0.25;
static const double USABLE_MEMORY = 0.9;

typedef struct {
    moe_cpu cpu;
    int tier; /* lower tiers are taken first */
    int rank; /* among the CPUs of its node in the same tier */
    double speed;
} candidate;

static int by_preference(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return a->tier != b->tier ? a->tier - b->tier : a->rank != b->rank ? a->rank - b->rank : a->cpu.node - b->cpu.node;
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
            list[i].rank += list[j].cpu.node == cpu.node && list[j].tier == list[i].tier;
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
    bool full[MOE_MAX_DOMAINS] = {0};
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
static void share_out(const candidate *list, uint64_t weight_bytes, moe_seating *s)
{
    double speeds[MOE_MAX_DOMAINS] = {0}, caps[MOE_MAX_DOMAINS], shares[MOE_MAX_DOMAINS], room = 0, from = 0;
    for (int i = 0; i < s->n_seats; i++)
        speeds[s->seats[i].domain] += list[i].speed;
    for (int d = 0; d < s->n_domains; d++) {
        uint64_t bytes = list[s->domains[d].first_seat].cpu.node_bytes;
        room += caps[d] = bytes ? USABLE_MEMORY * bytes / (weight_bytes + 1.0) : 1;
    }
    for (int d = 0; room < 1 && d < s->n_domains; d++)
        caps[d] /= room;
    fill(speeds, caps, s->n_domains, shares);
    for (int d = 0; d < s->n_domains; d++) {
        s->domains[d].from = from;
        s->domains[d].to = from += shares[d];
    }
    for (int i = 0; i < s->n_seats; i++)
        s->seats[i].share = shares[s->seats[i].domain] * list[i].speed / speeds[s->seats[i].domain];
}

void moe_seat_threads(const moe_machine *machine, int threads, uint64_t weight_bytes, moe_seating *out)
{
    candidate list[MOE_MAX_SEATS] = {0};
    threads = choose(machine, threads, list);
    *out = (moe_seating){.n_seats = threads, .crowded = threads > machine->n_cpus || threads > machine->quota};
    for (int i = 0; i < threads; i++) {
        int node = list[i].cpu.node;
        if (i == 0 || (node != list[i - 1].cpu.node && out->n_domains < MOE_MAX_DOMAINS))
            out->domains[out->n_domains++] =
                (moe_domain){.number = node, .node = machine->real ? node : MOE_ANY_NODE, .first_seat = i};
        out->domains[out->n_domains - 1].n_seats++;
        out->seats[i] = (moe_seat){.cpu = list[i].cpu.cpu, .domain = out->n_domains - 1};
    }
    share_out(list, weight_bytes, out);
}
