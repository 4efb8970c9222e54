#include "base/clock.h"
#include "base/numbers.h"
#include "coordinator/cli/commands/commands.h"
#include "coordinator/cli/run/device.h"
#include "coordinator/cli/run/profile.h"
#include "coordinator/cli/run/run.h"

#include <stdlib.h>

typedef struct {
    int32_t *ids;
    double *rates;          /* [repeat] */
    moe_sequence *at_depth; /* a snapshot that each run starts from */
    uint64_t random;
} workspace;

typedef struct {
    const char *name;
    int tokens, step;
    moe_profile *profile;
    double median, lowest, highest; /* tokens per second */
} part;

static void draw_tokens(const moe_run *r, workspace *w, int n)
{
    for (int i = 0; i < n; i++) {
        w->random = w->random * 6364136223846793005ULL + 1442695040888963407ULL;
        w->ids[i] = (int32_t)((w->random >> 32) * r->model->vocab >> 32);
    }
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static moe_status time_part(moe_run *r, workspace *w, part *p, moe_error *err)
{
    int repeats = r->options->bench_repeats;
    moe_runtime_record(r->runtime, p->profile);
    for (int repeat = 0; repeat < repeats; repeat++) {
        MOE_TRY(moe_sequence_assign(r->sequence, w->at_depth, err));
        draw_tokens(r, w, p->tokens);
        uint64_t start = moe_now_ns();
        for (int i = 0; i < p->tokens; i += p->step)
            MOE_TRY(moe_run_feed(r, w->ids + i, p->step, p->step - 1, NULL, NULL, err));
        w->rates[repeat] = p->tokens / moe_seconds_since(start);
    }
    qsort(w->rates, repeats, sizeof *w->rates, ascending);
    p->median = (w->rates[(repeats - 1) / 2] + w->rates[repeats / 2]) / 2;
    p->lowest = w->rates[0];
    p->highest = w->rates[repeats - 1];
    return MOE_OK;
}

/* At the median speed. Attention's and the router's multiply-adds are not int8, so they do not count here. */
static double int8_gmac_s(const part *p)
{
    const moe_profile *f = p->profile;
    uint64_t macs =
        moe_profile_add_up(f, 0, MOE_PHASE_COUNT).macs - f->macs[MOE_PHASE_ATTENTION] - f->macs[MOE_PHASE_ROUTER];
    return 1e-9 * macs / f->tokens * p->median;
}

static double gb_s(const part *p)
{
    return 1e-9 * moe_profile_add_up(p->profile, 0, MOE_PHASE_COUNT).bytes / p->profile->tokens * p->median;
}

static void print_hit_rates(const part parts[2])
{
    putchar('\n');
    for (const part *p = parts; p < parts + 2; p++)
        if (p->profile->device.choices)
            printf("%s: %.1f%% of the chosen experts were cached on the device\n", p->name,
                   100 * moe_device_hit_rate(p->profile));
    puts("GB/s and GMAC/s count the CPU's work alone");
}

static void print_table(const moe_run *r, const part parts[2], const moe_limits *limits, uint64_t peak_bytes)
{
    printf("%s, threads: %d, workers: %d; loaded in %.2f s; peak memory %.0f MB\n", moe_isa_names[r->settings.isa],
           r->settings.threads, r->settings.workers, r->load_s, peak_bytes * 1e-6);
    moe_placement placement = moe_runtime_placement(r->runtime);
    moe_print_device(stdout, &placement, r->model);
    if (limits)
        printf("this machine: %.1f GB/s from memory, %.0f GMAC/s in int8\n", limits->bandwidth_gb_s,
               limits->int8_gmac_s);
    printf("\n%-8s %7s %7s %10s %9s %9s %7s %7s%s\n", "test", "tokens", "depth", "tokens/s", "lowest", "highest",
           "GB/s", "GMAC/s", limits ? "  of bandwidth  of int8 peak" : "");
    for (const part *p = parts; p < parts + 2; p++) {
        if (!p->tokens)
            continue;
        printf("%-8s %7d %7d %10.1f %9.1f %9.1f %7.1f %7.0f", p->name, p->tokens, r->options->bench_depth, p->median,
               p->lowest, p->highest, gb_s(p), int8_gmac_s(p));
        if (limits)
            printf(" %12.0f%% %12.0f%%", 100 * gb_s(p) / limits->bandwidth_gb_s,
                   100 * int8_gmac_s(p) / limits->int8_gmac_s);
        putchar('\n');
    }
    if (placement.device)
        print_hit_rates(parts);
}

/* A skipped part has null for its figures. */
static json_t *figure(const part *p, double value)
{
    return p->tokens ? json_real(value) : json_null();
}

static moe_status report(moe_run *r, const part parts[2], moe_error *err)
{
    const part *prefill = &parts[0], *decode = &parts[1];
    uint64_t peak_bytes = moe_runtime_peak_bytes(r->runtime); /* before the probe adds its buffer */
    moe_limits limits;
    bool has_limits = !r->options->no_limits;
    if (has_limits)
        MOE_TRY(moe_runtime_measure_limits(r->runtime, &limits, err));
    if (!r->options->json)
        print_table(r, parts, has_limits ? &limits : NULL, peak_bytes);
    fflush(stdout);
    json_t *result = json_pack("{so so sf s{sI} ss si si}", "prefill_tok_s", figure(prefill, prefill->median),
                               "decode_tok_s", figure(decode, decode->median), "load_s", r->load_s, "memory",
                               "peak_bytes", (json_int_t)peak_bytes, "isa", moe_isa_names[r->settings.isa], "threads",
                               r->settings.threads, "workers", r->settings.workers);
    moe_placement placement = moe_runtime_placement(r->runtime);
    json_object_set_new(result, "device", moe_device_name_json(&placement));
    if (placement.device)
        json_object_set_new(result, "device_cache",
                            json_pack("{so so}", "prefill_hit_rate",
                                      figure(prefill, moe_device_hit_rate(prefill->profile)), "decode_hit_rate",
                                      figure(decode, moe_device_hit_rate(decode->profile))));
    if (has_limits)
        json_object_set_new(
            result, "limits",
            json_pack("{sf sf so so}", "bandwidth_gb_s", limits.bandwidth_gb_s, "int8_gmac_s", limits.int8_gmac_s,
                      "decode_bandwidth_share",
                      figure(decode, decode->tokens ? gb_s(decode) / limits.bandwidth_gb_s : 0), "prefill_int8_share",
                      figure(prefill, prefill->tokens ? int8_gmac_s(prefill) / limits.int8_gmac_s : 0)));
    return moe_run_report(r, result, err);
}

static moe_status bench(moe_run *r, workspace *w, moe_error *err)
{
    const moe_options *o = r->options;
    int longest = moe_max(o->bench_prefill, o->bench_decode);
    MOE_TRY(moe_run_check_length(r, "the test, with its depth,", (size_t)o->bench_depth + longest, err));
    w->ids = malloc((moe_max(longest, o->bench_depth) + 1) * sizeof *w->ids);
    w->rates = malloc(o->bench_repeats * sizeof *w->rates);
    if (!w->ids || !w->rates)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    MOE_TRY(moe_run_load_sequence(r, moe_max(o->bench_prefill, o->bench_depth), err));

    moe_runtime_record(r->runtime, NULL);
    draw_tokens(r, w, o->bench_depth);
    MOE_TRY(moe_run_feed(r, w->ids, o->bench_depth, o->bench_depth, NULL, NULL, err));
    MOE_TRY(moe_sequence_fork(r->sequence, &w->at_depth, err));

    part parts[] = {
        {.name = "prefill", .tokens = o->bench_prefill, .step = o->bench_prefill, .profile = &r->prefill},
        {.name = "decode", .tokens = o->bench_decode, .step = 1, .profile = &r->decode},
    };
    for (part *p = parts; p < parts + 2; p++)
        if (p->tokens)
            MOE_TRY(time_part(r, w, p, err));
    return report(r, parts, err);
}

moe_status moe_cmd_bench(moe_run *r, moe_error *err)
{
    workspace w = {0};
    moe_status st = bench(r, &w, err);
    moe_sequence_close(w.at_depth);
    free(w.ids);
    free(w.rates);
    return st;
}
