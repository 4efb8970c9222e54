/* Measures what the machine can do at best, for the benchmark. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "coordinator/runtime/local_host.h"

#include <math.h>
#include <string.h>

enum { PASSES = 3, SPIN_ROUNDS = 1 << 21, MIB = 1 << 20 };

typedef struct {
    moe_kernels kernels;
    moe_mapping memory;
    size_t core_bytes;
    int streams, prefetch_bytes;
    _Atomic uint64_t macs;
    _Atomic uint32_t checksum; /* keeps the loops' results in use */
} probe;

static void touch(void *context, int core)
{
    probe *p = context;
    memset(p->memory.data + core * p->core_bytes, 1, p->core_bytes);
}

static void read_all(void *context, int core)
{
    probe *p = context;
    p->checksum ^= p->kernels.probe.read_memory(p->memory.data + core * p->core_bytes, p->core_bytes, p->streams,
                                                p->prefetch_bytes);
}

static void spin(void *context, int core)
{
    probe *p = context;
    uint32_t checksum = core;
    p->macs += p->kernels.probe.spin_int8(SPIN_ROUNDS, &checksum);
    p->checksum ^= checksum;
}

static double time_task(moe_team *team, void (*task)(void *, int), probe *p)
{
    uint64_t start = moe_now_ns();
    moe_team_run(team, task, p);
    return moe_seconds_since(start);
}

static double median_of(const double s[PASSES])
{
    return fmax(fmin(s[0], s[1]), fmin(fmax(s[0], s[1]), s[2]));
}

/* Machines differ in the pattern that suits them, so the best one counts. The patterns take turns, or a short lull
 * among other users of the memory would set the result. */
static double best_read_seconds(moe_team *team, probe *p)
{
    enum { PATTERNS = 6 };
    double seconds[PATTERNS][PASSES], best = INFINITY;
    for (int i = 0; i < PATTERNS * PASSES; i++) {
        p->streams = 1 << i % PATTERNS / 2;
        p->prefetch_bytes = i % 2 * 4096;
        seconds[i % PATTERNS][i / PATTERNS] = time_task(team, read_all, p);
    }
    for (int i = 0; i < PATTERNS; i++)
        best = fmin(best, median_of(seconds[i]));
    return best;
}

moe_status moe_measure_limits(moe_local_host *h, moe_limits *out, moe_error *err)
{
    probe p = {0};
    moe_kernels_init(&p.kernels, moe_isa_best());
    /* Far more than any cache, if memory allows. */
    int cores = h->affinity.n_cores;
    double wanted = fmin(fmax(1024, 32.0 * cores) * MIB,
                         fmax(0, (double)h->budget.limit - (double)moe_budget_need(&h->budget, 0)) / 2);
    p.core_bytes = moe_round_up((size_t)(wanted / cores) + 1, MIB);
    MOE_TRY(moe_budget_reserve(&h->budget, p.core_bytes * cores, err));
    MOE_TRY(moe_map(-1, 0, p.core_bytes * cores, &p.memory, err));
    moe_team_run(h->team, touch, &p);

    out->bandwidth_gb_s = 1e-9 * p.core_bytes * cores / best_read_seconds(h->team, &p);
    moe_unmap(&p.memory);
    double seconds[PASSES];
    for (int pass = 0; pass < PASSES; pass++)
        seconds[pass] = time_task(h->team, spin, &p);
    out->int8_gmac_s = 1e-9 * p.macs / PASSES / median_of(seconds);
    return MOE_OK;
}
