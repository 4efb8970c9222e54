#include "coordinator/cli/run/device.h"

#include "coordinator/cli/io/output.h"

#include <string.h>

json_t *moe_device_name_json(const moe_placement *p)
{
    char name[sizeof(moe_device_info)] = "cpu";
    if (p->device)
        snprintf(name, sizeof name, "%s (%s)", p->device->id, p->device->name);
    return moe_json_text(name, strlen(name));
}

void moe_print_device(FILE *out, const moe_placement *p, const moe_model *m)
{
    if (!p->device)
        return;
    fprintf(out, "device: %s (%s) holds %d of %d layers", p->device->id, p->device->name, p->gpu->layers,
            m->config.layers);
    if (p->gpu->experts)
        fprintf(out, " and up to %d of their %d experts", p->gpu->cached, p->gpu->experts);
    fprintf(out, ", within %.0f MiB\n", p->gpu->budget_bytes * 0x1p-20);
}

static void print_size(FILE *out, const char *name, uint64_t bytes)
{
    fprintf(out, "  %-9s %8.1f MiB   ", name, bytes * 0x1p-20);
}

void moe_print_device_plan(FILE *out, const moe_placement *p, const moe_model *m, int positions)
{
    const moe_gpu_plan *g = p->gpu;
    if (!g)
        return;
    moe_print_device(out, p, m);
    print_size(out, "trunk", g->trunk_bytes);
    fputs("with the output layer\n", out);
    print_size(out, "KV cache", g->kv_bytes);
    fprintf(out, "for %d tokens\n", positions);
    print_size(out, "buffers", g->buffer_bytes);
    fprintf(out, "for batches of %d\n", g->batch);
    if (g->experts) {
        print_size(out, "streaming", 2 * g->slot_bytes * g->streamed);
        fprintf(out, "two buffers of %d experts, for prefill\n", g->streamed);
        print_size(out, "experts", g->slot_bytes * g->cached);
        fputs(g->holds_all ? "all of them, so the workers hold none\n" : "a cache that yields to the KV cache\n", out);
    }
    if (g->blocks_left)
        fprintf(out,
                "  %d blocks stay on the CPU for lack of device kernels, such as attention with --kv-type q8_0, or "
                "DeltaNet on a device without doubles\n",
                g->blocks_left);
    fputc('\n', out);
}

json_t *moe_device_plan_json(const moe_placement *p, int positions)
{
    const moe_gpu_plan *g = p->gpu;
    return json_pack("{si si si si si si sb sI sI sI sI sI sI sI}", "layers", g->layers, "blocks_on_cpu",
                     g->blocks_left, "kv_tokens", positions, "experts", g->experts, "cached_experts", g->cached,
                     "streamed_experts", g->streamed, "holds_all_experts", g->holds_all, "budget_bytes",
                     (json_int_t)g->budget_bytes, "trunk_bytes", (json_int_t)g->trunk_bytes, "kv_bytes",
                     (json_int_t)g->kv_bytes, "buffer_bytes", (json_int_t)g->buffer_bytes, "streaming_bytes",
                     (json_int_t)g->slot_bytes * 2 * g->streamed, "bytes_per_expert", (json_int_t)g->slot_bytes,
                     "pinned_host_bytes", (json_int_t)g->host_bytes);
}

static double share(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

double moe_device_hit_rate(const moe_profile *p)
{
    return share(p->device.cached, p->device.choices);
}

/* The shares are of the host's total, so that the two tables can be read together. */
static json_t *report_times(const moe_profile *p)
{
    json_t *parts = json_object();
    for (int activity = 0; activity < MOE_DEVICE_ACTIVITIES; activity++) {
        uint64_t ns = p->device.ns[activity];
        if (!ns && activity < MOE_PHASE_COUNT)
            continue;
        fprintf(stderr, "  %-20s %10.2f %5.1f%%\n", moe_phase_names[activity], ns * 1e-6, 100 * share(ns, p->total_ns));
        json_object_set_new(parts, moe_phase_names[activity], json_pack("{sf}", "ms", ns * 1e-6));
    }
    return parts;
}

json_t *moe_device_profile_report(const moe_profile *p, const moe_placement *placement)
{
    const moe_device_profile *d = &p->device;
    fprintf(stderr, "on %s, beside the host:\n", placement->device->id);
    json_t *parts = report_times(p);
    double streamed = share(d->streamed, d->choices), left = share(d->choices - d->cached - d->streamed, d->choices);
    fprintf(stderr, "bus: %.1f MB of experts and %.1f MB of activations to the device, %.1f MB from it\n",
            d->expert_bytes * 1e-6, d->uploaded_bytes * 1e-6, d->downloaded_bytes * 1e-6);
    if (d->choices)
        fprintf(stderr, "choices in the device's layers: %.1f%% cached, %.1f%% streamed, %.1f%% run by the workers\n",
                100 * moe_device_hit_rate(p), 100 * streamed, 100 * left);
    return json_pack("{so so sI sI sI sI sf sf sf}", "name", moe_device_name_json(placement), "parts", parts,
                     "expert_bytes", (json_int_t)d->expert_bytes, "uploaded_bytes", (json_int_t)d->uploaded_bytes,
                     "downloaded_bytes", (json_int_t)d->downloaded_bytes, "choices", (json_int_t)d->choices,
                     "cached_share", moe_device_hit_rate(p), "streamed_share", streamed, "workers_share", left);
}
