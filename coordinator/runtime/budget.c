#include "base/numbers.h"
#include "base/resources.h"
#include "coordinator/forward/state.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    MIB = 1 << 20,
    /* The program and its libraries, and for each token its text, its merges and its rows of logits. */
    PROCESS_BYTES = 40 * MIB,
    TOKEN_BYTES = 512,
    MPI_BYTES = 32 * MIB,
    /* Buffers that are in use in part end inside huge pages. */
    BUFFER_SLACK = 64 * MIB,
    SMALL_ROWS = 64,
    PASSES_TO_SHRINK = 4,
    LEAST_BATCH = 64,
    WATCH_MS = 100,
    LEAST_HEADROOM = 96 * MIB,
    NOISE = 8 * MIB,
};

static int64_t headroom(void)
{
    return moe_min(moe_max((int64_t)moe_total_memory("") / 20, LEAST_HEADROOM), 4096LL * MIB);
}

static int64_t within_budget(const moe_runtime *e, int64_t bytes)
{
    return e->settings.memory_budget ? moe_min(e->settings.memory_budget, bytes) : bytes;
}

static int64_t worker_bytes(const moe_runtime *e, double share)
{
    return e->pool ? (int64_t)moe_pool_worker_bytes(e->pool, share, e->settings.batch) : 0;
}

static double share_for(const moe_runtime *e, int64_t bytes)
{
    return e->pool ? moe_pool_share_for(e->pool, bytes, e->settings.batch) : 1;
}

/* Measures the machine. Returns the memory in use, and the limit that goes with it in `*limit`. */
static uint64_t survey(moe_runtime *e, bool started, int64_t *limit)
{
    moe_budget *b = &e->budget;
    moe_usage own = moe_memory_usage(getpid());
    uint64_t pack_bytes = 0,
             used = own.own_bytes + (started && e->pool ? moe_pool_used_bytes(e->pool, &pack_bytes) : 0);
    int64_t reachable = (int64_t)used + moe_min((int64_t)moe_available_memory(""), INT64_MAX / 2);
    int64_t unforeseen = started ? moe_max(0, (int64_t)own.own_bytes + PROCESS_BYTES / 2 - (int64_t)b->own_bytes) : 0;
    b->ceiling = within_budget(e, reachable);
    *limit = within_budget(e, reachable - headroom()) - unforeseen;
    return used + pack_bytes + own.file_bytes;
}

static void note_peak(moe_budget *b, uint64_t bytes)
{
    for (uint64_t peak = b->peak_bytes; bytes > peak && !atomic_compare_exchange_weak(&b->peak_bytes, &peak, bytes);)
        continue;
}

uint64_t moe_runtime_peak_bytes(moe_runtime *e)
{
    note_peak(&e->budget, survey(e, true, &(int64_t){0}));
    return e->budget.peak_bytes;
}

static void set_batch(moe_runtime *e, int batch)
{
    e->settings.batch = batch;
    moe_experts experts = moe_experts_of(e->model);
    int top_k = e->model->config.top_k;
    e->budget.buffer_bytes = moe_is_guest(e)
                                 ? moe_order_bytes(&experts, top_k, batch) + moe_answer_bytes(&experts, top_k, batch)
                                 : moe_lay_out_scratch(e);
    e->budget.buffer_bytes += e->pool ? moe_pool_buffer_bytes(e->pool, batch) : 0;
}

static uint64_t first_kv_bytes(const moe_runtime *e)
{
    if (moe_is_guest(e))
        return 0;
    return moe_cache_bytes_for(moe_page_bytes(e->model, e->settings.kv_type), moe_state_bytes(e->model),
                               e->settings.least_positions, e->affinity.n_nodes);
}

uint64_t moe_budget_need(const moe_runtime *e, double share)
{
    return e->budget.fixed_bytes + e->budget.buffer_bytes + first_kv_bytes(e) + worker_bytes(e, share);
}

/* Each pass of a prefill reads nearly every expert, so a wide one hides the disk. Its buffers get up to half the room.
 */
static void tune_batch(moe_runtime *e)
{
    const moe_budget *b = &e->budget;
    for (int batch = e->settings.widest_batch;; batch = (int)moe_max(batch / 2, LEAST_BATCH)) {
        set_batch(e, batch);
        if (batch <= LEAST_BATCH || (int64_t)(moe_budget_need(e, 0) + b->buffer_bytes) <= b->limit)
            return;
    }
}

void moe_budget_plan(moe_runtime *e, bool trust)
{
    moe_budget *b = &e->budget;
    int64_t limit;
    survey(e, false, &limit);
    b->limit = trust && e->settings.memory_budget ? e->settings.memory_budget : limit;
    b->fixed_bytes = PROCESS_BYTES + (uint64_t)TOKEN_BYTES * e->model->vocab + e->model->arena_bytes;
    b->fixed_bytes += e->settings.link ? MPI_BYTES : 0;
    for (int d = 0; !moe_is_guest(e) && d < e->affinity.n_nodes; d++)
        b->fixed_bytes += moe_round_up(moe_trunk_bytes(e->model, &e->affinity.nodes[d]), MOE_HUGE_PAGE);
    set_batch(e, e->settings.batch);
    if (e->pool && e->settings.widest_batch && (int64_t)moe_budget_need(e, 1) > b->limit)
        tune_batch(e);
    b->share = share_for(e, b->limit - ((int64_t)moe_budget_need(e, 0) - worker_bytes(e, 0)));
    b->own_bytes = b->fixed_bytes + b->buffer_bytes;
}

static moe_status refuse(const moe_runtime *e, const char *what, int64_t bytes, const char *remedy, moe_error *err)
{
    const char *path = e->model->config.gguf->path;
    int64_t mib = (bytes + MIB - 1) / MIB, given = e->settings.memory_budget;
    if (given && bytes > given)
        return moe_fail(err, MOE_ENOMEM, "%s: --mem-budget is too small %s; %" PRId64 "M would work%s", path, what, mib,
                        remedy);
    return moe_fail(err, MOE_ENOMEM,
                    "%s: needs %" PRId64 " MiB of memory %s, but %" PRId64 " MiB are available; free some%s", path, mib,
                    what, e->budget.ceiling / MIB, remedy);
}

moe_status moe_budget_check(const moe_runtime *e, moe_error *err)
{
    int64_t least = (int64_t)moe_budget_need(e, 0);
    if (least <= e->budget.ceiling)
        return MOE_OK;
    return refuse(e, e->pool ? "for the trunk and a few experts" : "for its weights", least,
                  e->settings.batch > LEAST_BATCH ? ", or lower -b" : "", err);
}

static moe_status settle(moe_runtime *e, size_t more_bytes, moe_error *err)
{
    moe_budget *b = &e->budget;
    int64_t buffers =
        moe_min((int64_t)b->buffer_bytes, (int64_t)b->buffer_bytes / e->settings.batch * b->rows + BUFFER_SLACK);
    int64_t own =
        (int64_t)(b->fixed_bytes + moe_cache_bytes(e->cache) + e->chunk_partials.bytes + more_bytes) + buffers;
    if (more_bytes && own + worker_bytes(e, 0) > b->ceiling)
        return refuse(e, "for a longer KV cache", own + worker_bytes(e, 0), ", or use --kv-type q8_0", err);
    b->own_bytes = own;
    b->settled_limit = b->limit;
    double share = share_for(e, b->settled_limit - own);
    if (share == b->share)
        return MOE_OK;
    if (share < b->share)
        moe_runtime_peak_bytes(e);
    b->share = share;
    return moe_pool_resize(e->pool, share, e->team, err);
}

moe_status moe_budget_reserve(void *engine, size_t bytes, moe_error *err)
{
    moe_runtime *e = engine;
    pthread_mutex_lock(&e->budget.lock);
    moe_status st = settle(e, bytes, err);
    pthread_mutex_unlock(&e->budget.lock);
    return st;
}

moe_status moe_budget_follow(moe_runtime *e, moe_error *err)
{
    return e->budget.limit == e->budget.settled_limit ? MOE_OK : settle(e, 0, err);
}

/* Once a prefill is over, experts have a better use for its buffers, and for KV pages that no sequence holds. */
static moe_status shrink_buffers(moe_runtime *e, moe_error *err)
{
    moe_runtime_peak_bytes(e);
    if (e->budget.rows > SMALL_ROWS) {
        moe_discard(&e->scratch, 0, e->scratch.bytes);
        moe_lay_out_scratch(e);
        moe_pool_fit_buffers(e->pool, 0);
        e->budget.rows = 0;
    }
    moe_cache_trim(e->cache);
    return settle(e, 0, err);
}

moe_status moe_budget_admit(moe_runtime *e, int n_rows, moe_error *err)
{
    moe_budget *b = &e->budget;
    b->small_passes =
        n_rows > SMALL_ROWS || b->share >= 1 ? 0 : (int)moe_min(b->small_passes + 1, PASSES_TO_SHRINK + 1);
    if (b->small_passes == PASSES_TO_SHRINK)
        MOE_TRY(shrink_buffers(e, err));
    if (n_rows <= b->rows)
        return moe_budget_follow(e, err);
    b->rows = n_rows;
    MOE_TRY(settle(e, 0, err));
    if (e->pool)
        moe_pool_fit_buffers(e->pool, n_rows);
    return MOE_OK;
}

/* The limit falls at once, and rises only by steps that are worth refilling. */
static void *watch(void *engine)
{
    moe_runtime *e = engine;
    moe_budget *b = &e->budget;
    while (poll(&(struct pollfd){.fd = b->closing_fd, .events = POLLIN}, 1, WATCH_MS) <= 0) {
        int64_t limit;
        note_peak(b, survey(e, true, &limit));
        if (limit < b->limit - NOISE || limit > b->limit + LEAST_HEADROOM / 2)
            b->limit = limit;
        if (pthread_mutex_trylock(&b->lock) == 0) {
            moe_budget_follow(e, &(moe_error){""}); /* the next pass meets a failure again */
            pthread_mutex_unlock(&b->lock);
        }
    }
    return NULL;
}

moe_status moe_budget_watch(moe_runtime *e, moe_error *err)
{
    moe_budget *b = &e->budget;
    int fd = b->closing_fd = eventfd(0, EFD_CLOEXEC),
        cause = fd < 0 ? errno : pthread_create(&b->watcher, NULL, watch, e);
    if (!cause)
        return MOE_OK;
    if (fd >= 0)
        close(fd);
    b->closing_fd = -1;
    return moe_fail(err, MOE_ESYSTEM, "cannot start a thread: %s; lower -t", strerror(cause));
}

void moe_budget_stop(moe_budget *b)
{
    if (b->closing_fd < 0)
        return;
    eventfd_write(b->closing_fd, 1);
    pthread_join(b->watcher, NULL);
    close(b->closing_fd);
    b->closing_fd = -1;
}
