#include "worker/residence.h"

#include "base/clock.h"
#include "base/file.h"
#include "worker/fetcher.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { LOAD_CLAIM_BYTES = 64 << 20 };

struct moe_residence {
    moe_work_cursor load_cursor;
    atomic_int parts_taken;
    moe_exchange *x;
    moe_store store;
    moe_fetcher fetcher;
    const moe_file *pack_file;
    uint8_t *pack; /* the whole file, while it is used where it lies */

    pthread_mutex_t beginning; /* held by the thread that plans a step */
    uint32_t serial;           /* of the last step planned */
    _Atomic double share;
    int32_t *order[MOE_HALVES]; /* [nth]: a bucket */
};

static bool has_room(const moe_residence *r)
{
    return r->x->resident_share >= 1;
}

static bool is_ready(const moe_entry *e)
{
    return e->state[0] == MOE_READY && e->state[moe_entry_matrices(e) - 1] == MOE_READY;
}

static uint8_t *weights_of(const moe_residence *r, const moe_entry *e, int i)
{
    if (!r->store.shard->plan->from_pack)
        return moe_store_region(&r->store, e, i);
    moe_extent extent = moe_store_extent(&r->store, e, i);
    return r->pack ? r->pack + extent.place.offset : moe_landing(&extent, moe_store_region(&r->store, e, i));
}

static void advise(const moe_residence *r, const moe_extent *e, int advice)
{
    size_t lead = e->place.offset % MOE_PAGE_BYTES;
    madvise(r->pack + e->place.offset - lead, e->bytes + lead, advice);
}

/* From RAW to READY, by the one thread that owns the matrix. */
static void finish(moe_residence *r, moe_entry *e, int i, void *room)
{
    moe_extent extent = moe_store_extent(&r->store, e, i);
    moe_error err;
    if (r->pack)
        advise(r, &extent, MADV_POPULATE_READ);
    if (!r->store.shard->plan->from_pack)
        moe_shard_repack(&extent, moe_store_region(&r->store, e, i), room);
    else if (!e->verified[i] && moe_shard_verify(r->store.shard, &extent, weights_of(r, e, i), &err) != MOE_OK)
        r->fetcher.give_up(&err);
    e->verified[i] = true;
    e->state[i] = MOE_READY;
    if (!r->pack && is_ready(e))
        moe_store_label(&r->store, e, MOE_LABEL_READY);
}

static void set_all(moe_residence *r, moe_readiness state)
{
    for (moe_entry *e = r->store.entries; e < r->store.entries + r->store.n_entries; e++)
        e->state[0] = e->state[1] = state;
}

/* If it cannot be mapped, it is read as it is needed. */
static void map_pack(moe_residence *r)
{
    void *pack = mmap(NULL, r->pack_file->bytes, PROT_READ, MAP_SHARED, r->pack_file->fd, 0);
    if (pack == MAP_FAILED)
        return;
    r->pack = pack;
    madvise(pack, r->pack_file->bytes, MADV_HUGEPAGE);
    set_all(r, MOE_RAW);
}

static bool preloads(const moe_residence *r)
{
    return r->x->preload && has_room(r) && !r->pack;
}

moe_status moe_residence_open(moe_shard *shard, moe_give_up *give_up, moe_residence **out, moe_error *err)
{
    moe_exchange *x = shard->exchange;
    moe_residence *r = *out = aligned_alloc(_Alignof(moe_residence), sizeof *r);
    if (!r)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    *r = (moe_residence){.x = x, .beginning = PTHREAD_MUTEX_INITIALIZER, .share = x->resident_share};
    r->pack_file = (const moe_file *)moe_exchange_at(x, x->files_at) + x->n_files - 1;
    for (int half = 0; half < MOE_HALVES; half++)
        if (!(r->order[half] = calloc(x->n_experts, sizeof(int32_t))))
            return moe_fail(err, MOE_ENOMEM, "out of memory");
    MOE_TRY(moe_store_open(shard, &r->store, err));
    MOE_TRY(moe_fetcher_open(&r->store, give_up, &r->fetcher, err));
    moe_store_resize(&r->store, r->share);
    if (x->map_pack && shard->plan->from_pack)
        map_pack(r);
    for (moe_entry *e = r->store.entries; preloads(r) && e < r->store.entries + r->store.n_entries; e++)
        if (e->slot < 0 && moe_store_has_rows(&r->store, e) && moe_store_take_free(&r->store, e))
            moe_store_offer(&r->store, e, true);
    return MOE_OK;
}

/* Through the page cache, which makes a second start fast. */
static void load_entry(moe_residence *r, moe_entry *e, void *room)
{
    moe_shard *shard = r->store.shard;
    bool present = is_ready(e);
    if (!present)
        moe_store_commit(&r->store, e);
    for (int i = 0; i < moe_entry_matrices(e); i++) {
        moe_extent extent = moe_store_extent(&r->store, e, i);
        moe_error err;
        if (!present) {
            if (moe_read_at(extent.place.fd, shard->path, extent.place.offset, extent.bytes,
                            moe_landing(&extent, moe_store_region(&r->store, e, i)), &err) != MOE_OK)
                r->fetcher.give_up(&err);
            finish(r, e, i, room);
        }
        shard->plan->loaded_bytes += extent.bytes;
    }
}

/* Threads take long runs, so that they seldom meet on a huge page and the kernel reads ahead for each. */
void moe_residence_load(moe_residence *r, int threads, void *room)
{
    if (r->x->preload && !has_room(r))
        moe_store_commit_part(&r->store, r->parts_taken++, threads);
    moe_work_item all = {.units = r->store.n_entries, .unit_cost = 1};
    int run = 1 + (int)((double)LOAD_CLAIM_BYTES * all.units / (r->store.shard->layout.bytes + LOAD_CLAIM_BYTES));
    for (moe_claim c; preloads(r) && moe_work_claim(&all, 1, &r->load_cursor, threads, run, &c);)
        for (moe_entry *e = r->store.entries + c.first; e < r->store.entries + c.first + c.count; e++)
            if (e->slot >= 0)
                load_entry(r, e, room);
}

static moe_entry *entry_of(const moe_residence *r, int bucket, int half)
{
    return moe_store_entry(&r->store, r->x->layer, r->x->buckets[bucket].expert, half);
}

static bool all_ready(const moe_residence *r)
{
    for (int b = 0; b < r->x->n_buckets; b++)
        for (int half = 0; half < MOE_HALVES; half++)
            if (!is_ready(entry_of(r, b, half)) && moe_store_has_rows(&r->store, entry_of(r, b, half)))
                return false;
    return true;
}

static void resize(moe_residence *r, double share)
{
    moe_fetcher_drain(&r->fetcher);
    if (r->pack) {
        munmap(r->pack, r->pack_file->bytes);
        r->pack = NULL;
        set_all(r, MOE_ABSENT);
    }
    moe_store_resize(&r->store, share);
    r->share = share;
}

static void need_half(moe_residence *r, int half)
{
    int n = r->x->n_buckets, nth = 0;
    for (int urgency = 0; urgency < 3; urgency++) { /* in memory, on their way, missing */
        for (int b = 0; b < n; b++) {
            const moe_entry *e = entry_of(r, b, half);
            if (urgency == (e->slot < 0 ? 2 : e->reads > 0))
                r->order[half][nth++] = b;
        }
    }
    for (nth = 0; nth < n; nth++)
        moe_fetcher_need(&r->fetcher, entry_of(r, r->order[half][nth], half), !has_room(r));
}

static void read_mapped_ahead(const moe_residence *r)
{
    for (int half = 0; half < MOE_HALVES; half++) {
        for (int b = 0; b < r->x->n_buckets; b++) {
            const moe_entry *e = entry_of(r, b, half);
            for (int i = 0; !is_ready(e) && i < moe_entry_matrices(e); i++)
                advise(r, (moe_extent[]){moe_store_extent(&r->store, e, i)}, MADV_WILLNEED);
        }
    }
}

static void plan_step(moe_residence *r)
{
    const moe_exchange *x = r->x;
    pthread_mutex_lock(&r->fetcher.lock);
    moe_fetcher_forget(&r->fetcher);
    if (r->share != x->resident_share)
        resize(r, x->resident_share);
    if (r->pack) {
        read_mapped_ahead(r);
    } else {
        for (int half = 0; half < MOE_HALVES; half++)
            need_half(r, half);
        moe_fetcher_start(&r->fetcher, x->sweep, x->prefetch_layer, x->prefetches, x->n_prefetches);
    }
    pthread_mutex_unlock(&r->fetcher.lock);
}

void moe_residence_begin(moe_residence *r)
{
    if (has_room(r) && r->share >= 1 && all_ready(r))
        return;
    pthread_mutex_lock(&r->beginning);
    if (r->serial != r->x->serial)
        plan_step(r);
    r->serial = r->x->serial;
    pthread_mutex_unlock(&r->beginning);
}

const moe_bucket *moe_residence_bucket(const moe_residence *r, int half, int nth)
{
    return &r->x->buckets[has_room(r) ? nth : r->order[half][nth]];
}

static void make_ready(moe_residence *r, moe_entry *e, void *room, uint64_t *repack_ns)
{
    moe_fetcher *f = &r->fetcher;
    pthread_mutex_lock(&f->lock);
    while (!is_ready(e)) {
        int i = e->state[0] == MOE_RAW ? 0 : moe_entry_matrices(e) - 1;
        if (e->state[i] != MOE_RAW) {
            pthread_cond_wait(&f->changed, &f->lock);
            continue;
        }
        e->state[i] = MOE_BUSY;
        pthread_mutex_unlock(&f->lock);
        uint64_t start = moe_now_ns();
        finish(r, e, i, room);
        *repack_ns += moe_now_ns() - start;
        pthread_mutex_lock(&f->lock);
        pthread_cond_broadcast(&f->changed);
    }
    pthread_mutex_unlock(&f->lock);
}

bool moe_residence_await(moe_residence *r, int half, int expert, const uint8_t *weights[2], void *room,
                         uint64_t *repack_ns)
{
    moe_entry *e = moe_store_entry(&r->store, r->x->layer, expert, half);
    bool waits = !is_ready(e);
    if (waits)
        make_ready(r, e, room, repack_ns);
    for (int i = 0; i < moe_entry_matrices(e); i++)
        weights[i] = weights_of(r, e, i);
    return waits;
}

void moe_residence_release(moe_residence *r, int half, int expert, int rows)
{
    if (!has_room(r))
        moe_fetcher_release(&r->fetcher, moe_store_entry(&r->store, r->x->layer, expert, half), rows);
}
