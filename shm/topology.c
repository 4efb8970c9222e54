#include "shm/topology.h"

#include "shm/memory.h"
#include "shm/resources.h"

#include <errno.h>
#include <hwloc.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

struct moe_topology {
    hwloc_topology_t hwloc;
    hwloc_bitmap_t allowed;
};

moe_status moe_topology_open(moe_topology **out, moe_error *err)
{
    moe_topology *t = *out = calloc(1, sizeof *t);
    if (!t || !(t->allowed = hwloc_bitmap_alloc()) || hwloc_topology_init(&t->hwloc))
        goto failed;
    /* Linux knows all that is needed; the x86 component would move the thread over every CPU to ask again. */
    hwloc_topology_set_components(t->hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    if (hwloc_topology_load(t->hwloc))
        goto failed;
    hwloc_const_cpuset_t all = hwloc_topology_get_topology_cpuset(t->hwloc);
    if (hwloc_get_cpubind(t->hwloc, t->allowed, HWLOC_CPUBIND_THREAD) || !hwloc_bitmap_intersects(t->allowed, all))
        hwloc_bitmap_copy(t->allowed, all);
    return MOE_OK;
failed:
    moe_error_set(err, "cannot read the CPU topology: %s", strerror(errno));
    moe_topology_close(t);
    *out = NULL;
    return MOE_ESYSTEM;
}

void moe_topology_close(moe_topology *t)
{
    if (!t)
        return;
    if (t->hwloc) {
        if (!hwloc_bitmap_iszero(t->allowed))
            hwloc_set_cpubind(t->hwloc, t->allowed, HWLOC_CPUBIND_THREAD);
        hwloc_topology_destroy(t->hwloc);
    }
    hwloc_bitmap_free(t->allowed);
    free(t);
}

typedef struct {
    int cpu, node;
    int sibling; /* 0 for the first usable CPU of a core */
    int rank;    /* among the CPUs of its node with the same `sibling` */
} candidate;

static int by_preference(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return a->sibling != b->sibling ? a->sibling - b->sibling
           : a->rank != b->rank     ? a->rank - b->rank
                                    : a->node - b->node;
}

static int by_place(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return a->node != b->node ? a->node - b->node : a->cpu - b->cpu;
}

/* Starts at the CPU that the kernel chose for this process, so that several small runs do not all take the first. */
static int list_candidates(const moe_topology *t, candidate *list)
{
    int total = hwloc_get_nbobjs_by_type(t->hwloc, HWLOC_OBJ_PU), n = 0;
    hwloc_obj_t here = hwloc_get_pu_obj_by_os_index(t->hwloc, sched_getcpu());
    hwloc_obj_t cores[MOE_MAX_SEATS];
    for (int i = 0; i < total && n < MOE_MAX_SEATS; i++) {
        hwloc_obj_t pu = hwloc_get_obj_by_type(t->hwloc, HWLOC_OBJ_PU, (i + (here ? here->logical_index : 0)) % total);
        if (!hwloc_bitmap_isset(t->allowed, pu->os_index))
            continue;
        candidate c = {.cpu = (int)pu->os_index, .node = hwloc_bitmap_first(pu->nodeset)};
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(t->hwloc, HWLOC_OBJ_CORE, pu);
        cores[n] = core ? core : pu;
        for (int j = 0; j < n; j++)
            c.sibling += cores[j] == cores[n];
        for (int j = 0; j < n; j++)
            c.rank += list[j].node == c.node && list[j].sibling == c.sibling;
        list[n++] = c;
    }
    qsort(list, n, sizeof *list, by_preference);
    return n;
}

void moe_topology_seat(const moe_topology *t, int threads, moe_seating *out)
{
    candidate list[MOE_MAX_SEATS] = {0};
    int cpus = list_candidates(t, list), quota = moe_cpu_quota("");
    if (!threads)
        for (threads = 1; threads < cpus && threads < quota && !list[threads].sibling;)
            threads++;
    for (int i = cpus; i < threads; i++)
        list[i] = list[i - cpus];
    qsort(list, threads, sizeof *list, by_place);

    *out = (moe_seating){.n_seats = threads, .crowded = threads > cpus || threads > quota};
    for (int i = 0; i < threads; i++) {
        if (i == 0 || (list[i].node != list[i - 1].node && out->n_domains < MOE_MAX_DOMAINS)) {
            int node = hwloc_topology_is_thissystem(t->hwloc) ? list[i].node : MOE_ANY_NODE;
            out->domains[out->n_domains++] = (moe_domain){.node = node, .first_seat = i, .from = (double)i / threads};
        }
        out->domains[out->n_domains - 1].to = (double)(i + 1) / threads;
        out->domains[out->n_domains - 1].n_seats++;
        out->seats[i] = (moe_seat){list[i].cpu, out->n_domains - 1};
    }
}

void moe_topology_pin(const moe_topology *t, int cpu)
{
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    if (set && hwloc_bitmap_only(set, cpu) == 0)
        hwloc_set_cpubind(t->hwloc, set, HWLOC_CPUBIND_THREAD);
    hwloc_bitmap_free(set);
}
