#include "base/quota.h"

#include "base/clock.h"
#include "base/numbers.h"

/* A demand stands for this long, so that a grant is still there when the taker looks again. */
enum { DEMAND_NS = 1000000000, POLL_NS = 1000000 };

static int64_t awaited(const moe_quota *q)
{
    uint64_t since_ns = q->awaited_ns;
    return moe_now_ns() - since_ns < DEMAND_NS ? q->awaited : 0;
}

bool moe_quota_would_wait(moe_quota *q, int64_t bytes, int64_t margin)
{
    int64_t need = q->used + bytes + margin;
    if (need <= q->granted || need > q->obtainable)
        return false;
    if (need >= awaited(q)) {
        q->awaited = need;
        q->awaited_ns = moe_now_ns();
    }
    return true;
}

/* It adds and then reads the grant again, and moe_quota_restrict lowers the grant and then reads the use. So one of the
 * two sees the other. */
static bool take_granted(moe_quota *q, int64_t bytes, int64_t margin)
{
    if (q->used + bytes + margin > q->granted)
        return false;
    if ((q->used += bytes) + margin <= q->granted)
        return true;
    q->used -= bytes;
    return false;
}

bool moe_quota_take(moe_quota *q, int64_t bytes, int64_t margin, const atomic_bool *cancel)
{
    while (!take_granted(q, bytes, margin)) {
        int64_t need = q->used + bytes + margin;
        if (need > q->obtainable && need <= q->largest)
            q->lacked = need;
        if (need > q->obtainable || (cancel && *cancel))
            return false;
        if (moe_quota_would_wait(q, bytes, margin))
            q->ask(q->owner);
        if (need > q->granted)
            nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
    return true;
}

int64_t moe_quota_demand(const moe_quota *q)
{
    return moe_max(q->used, awaited(q));
}

int64_t moe_quota_restrict(moe_quota *q, int64_t bytes)
{
    q->granted = moe_min(q->granted, bytes);
    return moe_max(q->used, bytes);
}
