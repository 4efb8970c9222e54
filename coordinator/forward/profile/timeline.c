#include "coordinator/forward/profile/timeline.h"

#include <inttypes.h>

/* The ids are the timeline's own, so a worker that is started again keeps its tracks. */
enum { COORDINATOR = 1, FIRST_WORKER = 2, DEVICE = 90, BUS = 91, FIRST_THREAD = 100 };

static const char *const span_names[MOE_SPAN_KINDS] = {"load",         "gate_up",   "barrier",      "down",
                                                       "await expert", "disk read", "disk prefetch"};

static void write_time(const moe_timeline *t, const char *key, uint64_t ns)
{
    fprintf(t->file, ",\"%s\":%" PRIu64 ".%03d", key, ns / 1000, (int)(ns % 1000));
}

/* Leaves the event open for more keys. */
static void open_event(const moe_timeline *t, const char *type, const char *name, int pid, int tid, uint64_t at_ns)
{
    fprintf(t->file, ",\n{\"ph\":\"%s\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d", type, name, pid, tid);
    write_time(t, "ts", at_ns - t->origin_ns);
}

static void open_slice(const moe_timeline *t, const char *name, int pid, int tid, uint64_t start_ns, uint64_t end_ns)
{
    open_event(t, "X", name, pid, tid, start_ns);
    write_time(t, "dur", end_ns - start_ns);
}

void moe_timeline_begin(moe_timeline *t, FILE *file)
{
    *t = (moe_timeline){.file = file, .origin_ns = moe_now_ns()};
    if (!file)
        return;
    fprintf(file, "[{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"coordinator\"}}",
            COORDINATOR);
    open_event(t, "M", "thread_name", COORDINATOR, COORDINATOR, t->origin_ns);
    fputs(",\"args\":{\"name\":\"passes\"}}", file);
}

void moe_timeline_watch(moe_timeline *t, moe_exchange *x)
{
    if (!t->file)
        return;
    t->exchange = x;
    for (int w = 0; w < x->n_workers; w++) {
        const moe_worker_plan *plan = &x->workers[w];
        open_event(t, "M", "process_name", FIRST_WORKER + w, FIRST_THREAD + plan->first_thread, t->origin_ns);
        fprintf(t->file, ",\"args\":{\"name\":\"worker %d\"}}", w);
        for (int h = plan->first_thread; h < plan->first_thread + plan->n_threads; h++) {
            open_event(t, "M", "thread_name", FIRST_WORKER + w, FIRST_THREAD + h, t->origin_ns);
            fprintf(t->file, ",\"args\":{\"name\":\"seat %d\"}}", x->threads[h].core);
        }
    }
}

void moe_timeline_span(moe_timeline *t, const char *name, const char *key, int value, uint64_t start_ns,
                       uint64_t end_ns)
{
    if (!t->file)
        return;
    open_slice(t, name, COORDINATOR, COORDINATOR, start_ns, end_ns);
    fprintf(t->file, ",\"args\":{\"%s\":%d}}", key, value);
}

/* The whole expert pass is first charged to the hand-off, and the workers' own tracks show its parts. */
void moe_timeline_phase(moe_timeline *t, moe_phase phase, uint64_t start_ns, uint64_t end_ns)
{
    if (!t->file)
        return;
    open_slice(t, phase == MOE_PHASE_HAND_OFF ? "experts" : moe_phase_names[phase], COORDINATOR, COORDINATOR, start_ns,
               end_ns);
    fputc('}', t->file);
}

void moe_timeline_device(moe_timeline *t, int activity, uint64_t start_ns, uint64_t end_ns)
{
    if (!t->file)
        return;
    if (!t->has_device) {
        open_event(t, "M", "process_name", DEVICE, DEVICE, t->origin_ns);
        fputs(",\"args\":{\"name\":\"device\"}}", t->file);
    }
    for (int track = DEVICE; !t->has_device && track <= BUS; track++) {
        open_event(t, "M", "thread_name", DEVICE, track, t->origin_ns);
        fprintf(t->file, ",\"args\":{\"name\":\"%s\"}}", track == BUS ? "transfer stream" : "compute stream");
    }
    t->has_device = true;
    open_slice(t, moe_phase_names[activity], DEVICE, activity == MOE_DEVICE_STREAMING ? BUS : DEVICE, start_ns, end_ns);
    fputc('}', t->file);
}

/* Reads overlap, so they are pairs of asynchronous events, which the viewer spreads over rows. */
static void write_read(moe_timeline *t, const moe_trace_span *s, int pid, int tid)
{
    t->n_reads++;
    for (int end = 0; end < 2; end++) {
        open_event(t, end ? "e" : "b", span_names[s->kind], pid, tid, end ? s->end_ns : s->start_ns);
        fprintf(t->file, ",\"cat\":\"disk\",\"id2\":{\"local\":\"0x%" PRIx64 "\"}", t->n_reads);
        if (!end)
            fprintf(t->file, ",\"args\":{\"layer\":%d,\"expert\":%d,\"bytes\":%" PRIu64 "}", s->layer, s->expert,
                    s->bytes);
        fputc('}', t->file);
    }
}

static void write_work(const moe_timeline *t, const moe_trace_span *s, int pid, int tid)
{
    open_slice(t, span_names[s->kind], pid, tid, s->start_ns, s->end_ns);
    if (s->expert >= 0)
        fprintf(t->file, ",\"args\":{\"layer\":%d,\"expert\":%d}", s->layer, s->expert);
    else if (s->layer >= 0)
        fprintf(t->file, ",\"args\":{\"layer\":%d}", s->layer);
    fputc('}', t->file);
}

static void drain(moe_timeline *t, moe_span_ring *ring, int pid, int tid)
{
    uint32_t added = ring->added;
    for (uint32_t i = ring->taken; i != added; i++) {
        const moe_trace_span *s = &ring->spans[i % MOE_RING_SPANS];
        if (s->kind == MOE_SPAN_READ || s->kind == MOE_SPAN_PREFETCH)
            write_read(t, s, pid, tid);
        else
            write_work(t, s, pid, tid);
    }
    ring->taken = added;
    if (ring->dropped) {
        open_event(t, "i", "spans dropped", pid, tid, moe_now_ns());
        fprintf(t->file, ",\"args\":{\"count\":%" PRIu32 "}}", atomic_exchange(&ring->dropped, 0));
    }
}

void moe_timeline_gather(moe_timeline *t)
{
    moe_exchange *x = t->exchange;
    for (int w = 0; x && w < x->n_workers; w++) {
        const moe_worker_plan *plan = &x->workers[w];
        drain(t, moe_disk_ring(x, plan), FIRST_WORKER + w, FIRST_THREAD + plan->first_thread);
        for (int h = plan->first_thread; h < plan->first_thread + plan->n_threads; h++)
            drain(t, moe_thread_ring(x, &x->threads[h]), FIRST_WORKER + w, FIRST_THREAD + h);
    }
}

void moe_timeline_flush(moe_timeline *t)
{
    if (t->file)
        fflush(t->file);
}

void moe_timeline_end(moe_timeline *t)
{
    moe_timeline_gather(t);
    if (t->file)
        fputs("]\n", t->file);
    *t = (moe_timeline){0};
}
