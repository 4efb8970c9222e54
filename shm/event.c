#include "shm/event.h"

#include "shm/clock.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Waking an idle core takes tens of microseconds, so polling pays for all but long waits. */
enum { SPIN_NS = 2000000, POLLS_PER_YIELD = 512 };

void moe_event_post(moe_event *e)
{
    /* Sequentially consistent, so either this sees the sleeper or the sleeper's futex call sees the new count. */
    atomic_fetch_add(&e->count, 1);
    if (atomic_load(&e->sleepers))
        syscall(SYS_futex, &e->count, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

bool moe_event_await(moe_event *e, uint32_t epoch, bool spin, const _Atomic uint32_t *aborted)
{
    uint64_t deadline = 0;
    for (unsigned polls = 1;; polls++) {
        uint32_t count = atomic_load(&e->count);
        if (aborted && atomic_load(aborted))
            return false;
        if ((int32_t)(count - epoch) >= 0)
            return true;
        if (!spin) {
            atomic_fetch_add(&e->sleepers, 1);
            syscall(SYS_futex, &e->count, FUTEX_WAIT, count, NULL, NULL, 0);
            atomic_fetch_sub(&e->sleepers, 1);
        } else if (polls % POLLS_PER_YIELD) {
            relax();
        } else {
            sched_yield(); /* another program may want this core */
            deadline = deadline ? deadline : moe_now_ns() + SPIN_NS;
            spin = moe_now_ns() < deadline;
        }
    }
}
