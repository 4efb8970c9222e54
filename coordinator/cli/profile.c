#include "coordinator/cli/profile.h"

#include <inttypes.h>

/* A group runs up to the first phase of the next. */
static const struct {
    const char *name;
    moe_phase first;
} groups[] = {
    {"trunk", MOE_PHASE_NORMS},     {"router", MOE_PHASE_ROUTER}, {"experts", MOE_PHASE_BUCKET},
    {"combine", MOE_PHASE_COMBINE}, {NULL, MOE_PHASE_COUNT},
};

moe_profile_sum moe_profile_add_up(const moe_profile *p, moe_phase first, moe_phase end)
{
    moe_profile_sum sum = {0};
    for (moe_phase phase = first; phase < end; phase++) {
        sum.ns += p->ns[phase];
        sum.bytes += p->bytes[phase];
        sum.macs += p->macs[phase];
    }
    return sum;
}

static json_t *report_line(const moe_profile *p, int depth, const char *name, moe_profile_sum sum)
{
    json_t *line = json_pack("{sf}", "ms", sum.ns * 1e-6);
    fprintf(stderr, "%*s%-*s %10.2f %5.1f%%", 2 * depth, "", 22 - 2 * depth, name, sum.ns * 1e-6,
            100.0 * sum.ns / p->total_ns);
    if (sum.macs && sum.ns) {
        fprintf(stderr, " %8.1f %8.1f", (double)sum.bytes / sum.ns, (double)sum.macs / sum.ns);
        json_object_set_new(line, "gb_s", json_real((double)sum.bytes / sum.ns));
        json_object_set_new(line, "gmac_s", json_real((double)sum.macs / sum.ns));
    }
    fputc('\n', stderr);
    return line;
}

json_t *moe_profile_report(const char *title, const moe_profile *p, int workers)
{
    char text[64];
    snprintf(text, sizeof text, "%s, %" PRIu64 " tokens", title, p->tokens);
    fprintf(stderr, "\n%-22s %10s %6s %8s %8s\n", text, "ms", "share", "GB/s", "GMAC/s");
    moe_profile_sum all = moe_profile_add_up(p, 0, MOE_PHASE_COUNT);
    all.ns = p->total_ns;
    json_t *total = report_line(p, 0, "total", all), *parts = json_object(), *worker_ms = json_array();

    for (int g = 0; groups[g].name; g++) {
        moe_phase first = groups[g].first, end = groups[g + 1].first;
        json_t *group = report_line(p, 1, groups[g].name, moe_profile_add_up(p, first, end));
        if (end - first > 1) {
            json_t *phases = json_object();
            for (moe_phase phase = first; phase < end; phase++)
                json_object_set_new(phases, moe_phase_names[phase],
                                    report_line(p, 2, moe_phase_names[phase], moe_profile_add_up(p, phase, phase + 1)));
            json_object_set_new(group, "parts", phases);
        }
        json_object_set_new(parts, groups[g].name, group);
    }
    for (int w = 0; w < workers; w++) {
        snprintf(text, sizeof text, "worker %d, busy", w);
        json_array_append_new(worker_ms, report_line(p, 0, text, (moe_profile_sum){.ns = p->worker_ns[w]}));
    }
    json_object_set_new(total, "tokens", json_integer((json_int_t)p->tokens));
    json_object_set_new(total, "parts", parts);
    json_object_set_new(total, "workers", worker_ms);
    return total;
}
