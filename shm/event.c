#include "shm/event.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* Waking an idle core takes tens of microseconds, so polling pays for all but long waits. */
    SPIN_NS = 2000000,
    YIELD_EVERY_NS = 50000,
    POLLS_PER_CLOCK = 64,
    /* A yield that lasts this long gave the core to another program. */
    TIME_SLICE_NS = 500000,
    MIN_BACKOFF_NS = 8000000,
    MAX_BACKOFF_NS = 512000000,
};

/*
 * Ordering. The increment releases and the awaiter's load acquires, which publishes the poster's writes; increments by
 * other posters continue the release sequence. No wake-up is lost, by Dekker's argument: the poster writes `count` and
 * reads `sleepers`, the sleeper writes `sleepers` and reads `count`, and all four are sequentially consistent, so one
 * of the reads sees the other side's write. Release and acquire alone would let Arm's LDAPR pass the earlier store.
 */
void moe_event_post(moe_event *e)
{
    atomic_fetch_add(&e->count, 1);
    if (atomic_load(&e->sleepers))
        syscall(SYS_futex, &e->count, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void sleep_on(moe_event *e, uint32_t count)
{
    atomic_fetch_add(&e->sleepers, 1);
    if (atomic_load(&e->count) == count) /* the kernel compares again, under the lock that FUTEX_WAKE takes */
        syscall(SYS_futex, &e->count, FUTEX_WAIT, count, NULL, NULL, 0);
    atomic_fetch_sub(&e->sleepers, 1);
}

/*
 * Yields the CPU, and returns whether to keep polling. Another program that takes it keeps it for a whole time slice,
 * which a post cannot cut short as it can a sleep. So after a slow yield this thread sleeps instead of polling, for a
 * period that doubles while the other program stays.
 */
static bool offer_core(uint64_t now)
{
    static _Thread_local uint64_t backoff_ns, backoff_end;
    if (now < backoff_end)
        return false;
    sched_yield();
    uint64_t after = moe_now_ns();
    if (after - now < TIME_SLICE_NS)
        return true;
    backoff_ns = now - backoff_end > backoff_ns ? MIN_BACKOFF_NS : moe_min(2 * (int64_t)backoff_ns, MAX_BACKOFF_NS);
    backoff_end = after + backoff_ns;
    return false;
}

bool moe_event_await(moe_event *e, uint32_t epoch, bool spin, const _Atomic uint32_t *aborted)
{
    uint64_t start = 0, offered = 0;
    for (unsigned polls = 1;; polls++) {
        /* In this order: a count that includes the aborter's post brings its flag along, and is not taken for work. */
        uint32_t count = atomic_load(&e->count);
        if (aborted && atomic_load(aborted))
            return false;
        if ((int32_t)(count - epoch) >= 0)
            return true;
        if (!spin) {
            sleep_on(e, count);
        } else if (polls % POLLS_PER_CLOCK) {
            moe_relax();
        } else {
            uint64_t now = moe_now_ns();
            if (!start)
                start = offered = now;
            if (now - offered >= YIELD_EVERY_NS) {
                spin = now - start < SPIN_NS && offer_core(now);
                offered = now;
            }
        }
    }
}

/*
 * Ordering. Each arrival releases, and the last acquires them all, since read-modify-writes form one release sequence.
 * The rewind can be relaxed: it precedes the last one's post, and every later arrival follows an await of that post.
 */
bool moe_tally_arrive(moe_tally *t, int n)
{
    if (atomic_fetch_add_explicit(&t->arrived, 1, memory_order_acq_rel) + 1 < (uint32_t)n)
        return false;
    atomic_store_explicit(&t->arrived, 0, memory_order_relaxed);
    return true;
}
