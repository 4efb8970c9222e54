#include "coordinator/cli/run/placement.h"

#include "coordinator/cli/io/output.h"

#include <string.h>

json_t *moe_worker_json(const moe_placement *p, int worker)
{
    const moe_exchange *x = moe_pool_exchange(p->pool);
    const moe_worker_plan *plan = &x->workers[worker];
    json_t *cpus = json_array();
    bool spans = false;
    for (const moe_thread *t = &x->threads[plan->first_thread]; t < &x->threads[plan->first_thread + plan->n_threads];
         t++) {
        json_array_append_new(cpus, json_integer(t->cpu));
        spans |= p->affinity->cores[t->core].node != plan->node;
    }
    return json_pack("{so so sI}", "node", spans ? json_null() : json_integer(p->affinity->nodes[plan->node].number),
                     "cpus", cpus, "bytes", (json_int_t)moe_pool_shard_bytes(p->pool, worker));
}

void moe_print_cores(FILE *out, const json_t *worker)
{
    const json_t *node = json_object_get(worker, "node"), *cpus = json_object_get(worker, "cpus");
    if (json_is_integer(node))
        fprintf(out, "node %d, CPUs ", (int)json_integer_value(node));
    else
        fputs("several nodes, CPUs ", out);
    for (size_t i = 0, end; i < json_array_size(cpus); i = end) {
        int first = (int)json_integer_value(json_array_get(cpus, i));
        for (end = i + 1;
             end < json_array_size(cpus) && json_integer_value(json_array_get(cpus, end)) == first + (int)(end - i);)
            end++;
        fprintf(out, "%s%d", i ? "," : "", first);
        if (end > i + 1)
            fprintf(out, "-%d", first + (int)(end - i) - 1);
    }
}

void moe_print_resident_share(FILE *out, const moe_placement *p)
{
    if (p->resident_share >= 1)
        fprintf(out, "resident: the whole model, in %.0f of %.0f MiB\n", p->all_bytes * 0x1p-20,
                p->limit_bytes * 0x1p-20);
    else
        fprintf(out,
                "resident: the trunk and %d%% of the experts, in %.0f MiB; the rest is read from disk (all would take "
                "%.0f MiB)\n",
                (int)(100 * p->resident_share),
                (p->limit_bytes > p->least_bytes ? p->limit_bytes : p->least_bytes) * 0x1p-20, p->all_bytes * 0x1p-20);
}

static double resident_share(const moe_placement *p, int rank)
{
    return rank ? moe_hosts_at(p->hosts, rank)->report.resident_share : p->resident_share;
}

json_t *moe_host_json(const moe_placement *p, int rank)
{
    const moe_host *h = moe_hosts_at(p->hosts, rank);
    return json_pack("{so si si si si sI sf}", "name", moe_json_text(h->greeting.name, strlen(h->greeting.name)),
                     "threads", h->greeting.threads, "workers", h->greeting.workers, "first_expert", h->first_held,
                     "experts", h->n_held, "bytes", h->n_held * (json_int_t)p->expert_bytes, "resident_share",
                     resident_share(p, rank));
}

void moe_print_hosts(FILE *out, const moe_placement *p)
{
    for (int rank = 0; rank < moe_hosts_count(p->hosts); rank++) {
        const moe_host *h = moe_hosts_at(p->hosts, rank);
        fprintf(out, "rank %d on %s: experts %d to %d, %.0f MiB, %d%% resident; threads: %d, workers: %d\n", rank,
                h->greeting.name, h->first_held, h->first_held + h->n_held - 1, h->n_held * p->expert_bytes * 0x1p-20,
                (int)(100 * resident_share(p, rank)), h->greeting.threads, h->greeting.workers);
    }
}
