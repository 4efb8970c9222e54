#include "coordinator/cli/commands/commands.h"
#include "coordinator/cli/io/output.h"
#include "coordinator/cli/run/device.h"
#include "coordinator/cli/run/placement.h"
#include "coordinator/cli/run/run.h"

static json_t *node_json(const moe_placement *p, int d)
{
    const moe_node *node = &p->affinity->nodes[d];
    json_t *cpus = json_array();
    for (int core = node->first_core; core < node->first_core + node->n_cores; core++)
        json_array_append_new(cpus, json_integer(p->affinity->cores[core].cpu));
    return json_pack("{si so sI}", "node", node->number, "cpus", cpus, "bytes", (json_int_t)p->trunk_bytes[d]);
}

static void print_parts(const char *title, const json_t *parts)
{
    size_t i;
    const json_t *part;
    json_array_foreach (parts, i, part) {
        printf("%-6s %2zu %10.1f MiB   ", title, i, json_integer_value(json_object_get(part, "bytes")) * 0x1p-20);
        moe_print_cores(stdout, part);
        putchar('\n');
    }
}

moe_status moe_cmd_plan(moe_run *r, moe_error *err)
{
    moe_run_expect(r, SIZE_MAX);
    r->settings.only_plan = true;
    MOE_TRY(moe_runtime_open(r->model, &r->settings, &r->runtime, err));
    moe_placement p = moe_runtime_placement(r->runtime);
    const moe_settings *s = moe_runtime_settings(r->runtime);
    json_t *trunk = json_array(), *workers = json_array(), *hosts = json_array();
    for (int rank = 0; rank < moe_hosts_count(p.hosts); rank++)
        json_array_append_new(hosts, moe_host_json(&p, rank));
    for (int d = 0; d < p.affinity->n_nodes; d++)
        json_array_append_new(trunk, node_json(&p, d));
    for (int w = 0; w < s->workers; w++)
        json_array_append_new(workers, moe_worker_json(&p, w));
    json_t *all =
        json_pack("{so so so si si sI s{sI sI sI sI sI sf}}", "workers", workers, "trunk", trunk, "hosts", hosts,
                  "threads", s->threads, "batch", s->batch, "expert_bytes", (json_int_t)r->model->expert_bytes,
                  "memory", "limit_bytes", (json_int_t)p.limit_bytes, "least_bytes", (json_int_t)p.least_bytes,
                  "all_bytes", (json_int_t)p.all_bytes, "kv_bytes_per_token", (json_int_t)p.kv_bytes_per_token,
                  "kv_window_bytes", (json_int_t)p.kv_window_bytes, "resident_share", p.resident_share);
    json_object_set_new(all, "device", moe_device_name_json(&p));
    if (p.device)
        json_object_set_new(all, "device_plan", moe_device_plan_json(&p, s->planned_positions));
    if (r->options->json || !all)
        return moe_output_json(all, err);
    moe_print_device_plan(stdout, &p, r->model, s->planned_positions);
    moe_print_hosts(stdout, &p);
    print_parts("trunk", trunk);
    print_parts("worker", workers);
    json_decref(all);
    printf("\nneeds at least %.0f MiB, with batches of %d; the KV cache takes %.1f MiB for each 1,000 tokens",
           p.least_bytes * 0x1p-20 + 0.5, s->batch, 1000 * p.kv_bytes_per_token * 0x1p-20);
    printf(p.kv_window_bytes ? ", and up to %.1f MiB for sliding windows\n" : "\n", p.kv_window_bytes * 0x1p-20);
    if (p.least_bytes > p.limit_bytes)
        printf("does not fit in %.0f MiB\n", p.limit_bytes * 0x1p-20);
    else
        moe_print_resident_share(stdout, &p);
    return MOE_OK;
}
