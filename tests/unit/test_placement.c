/* Seats, worker plans, claims and cgroup limits, on machines that are only described. */
#include "coordinator/pool/plan.h"
#include "shm/claim.h"
#include "shm/resources.h"
#include "tests/unit/unit.h"

#include <limits.h>
#include <stdlib.h>

static moe_seating seating;

static void seat(const char *machine, int threads)
{
    moe_topology *t;
    moe_error err;
    setenv("HWLOC_SYNTHETIC", machine, 1);
    assert_int_equal(moe_topology_open(&t, &err), MOE_OK);
    moe_topology_seat(t, threads, &seating);
    moe_topology_close(t);
}

MOE_TEST(physical_cores_come_before_their_siblings)
{
    seat("node:2 core:4 pu:2", 0);
    assert_int_equal(seating.n_seats, moe_cpu_quota("") < 8 ? moe_cpu_quota("") : 8);
    seat("node:2 core:4 pu:2", 8);
    assert_int_equal(seating.n_domains, 2);
    for (int i = 0; i < 8; i++) {
        assert_int_equal(seating.seats[i].cpu / 2, i);
        assert_int_equal(seating.seats[i].domain, i / 4);
    }
    seat("node:2 core:4 pu:2", 17);
    assert_true(seating.crowded);
}

MOE_TEST(workers_cover_every_seat_and_row_once)
{
    static moe_exchange x;
    for (int threads = 1; threads <= 13; threads++) {
        seat("node:3 core:3 pu:1", threads);
        for (x.n_workers = 1; x.n_workers <= 20; x.n_workers++) {
            moe_plan_workers(&seating, &x);
            int holders = 0, row = 0;
            for (int s = 0; s < threads; s++) {
                assert_int_not_equal(x.holders[s].after, MOE_NO_HOLDER);
                for (int h = s; x.holders[h].after != MOE_NO_HOLDER; h = x.holders[h].after, holders++) {
                    assert_int_equal(x.holders[x.holders[h].after].before, h);
                    assert_int_equal(x.holders[x.holders[h].after].cpu, seating.seats[s].cpu);
                }
            }
            assert_int_equal(holders, x.n_holders - threads);
            for (const moe_worker_plan *w = x.workers; w < x.workers + x.n_workers; w++) {
                assert_int_equal(moe_worker_rows(w, 0, MOE_GATE, 1027).first, row);
                assert_true(row % 16 == 0 || row == 1027);
                row += moe_worker_rows(w, 0, MOE_GATE, 1027).count;
                int first_cpu = x.holders[w->first_holder].cpu,
                    last_cpu = x.holders[w->first_holder + w->n_holders - 1].cpu;
                assert_true(x.n_workers < seating.n_domains || first_cpu / 3 == last_cpu / 3);
            }
            assert_int_equal(row, 1027);
        }
    }
}

MOE_TEST(claims_cover_the_work_in_order_and_shrink)
{
    moe_work_item items[] = {{0, 1, 0}, {100, 9, 0}, {0, 1, 0}, {50, 2, 0}};
    moe_work_prepare(items, 4);
    moe_work_cursor cursor = {0};
    int done[4] = {0}, last = 0;
    for (moe_claim c; moe_work_claim(items, 4, &cursor, 3, 16, &c); done[c.item] += last = c.count) {
        assert_int_equal(c.first, done[c.item]);
        assert_in_range(c.count, last ? 1 : 16, 16);
    }
    assert_memory_equal(done, ((int[]){0, 100, 0, 50}), sizeof done);
    assert_int_equal(last, 1);
}

MOE_TEST(limits_come_from_the_tightest_cgroup)
{
    assert_int_equal(moe_cpu_quota(MOE_MACHINES "/cgroup2"), 2);
    assert_int_equal(moe_available_memory(MOE_MACHINES "/cgroup2"), 3000000);
    assert_int_equal(moe_cpu_quota(MOE_MACHINES "/cgroup1"), 1);
    assert_int_equal(moe_available_memory(MOE_MACHINES "/cgroup1"), (5000 + 100) * 1024);
    assert_int_equal(moe_cpu_quota("/nonexistent"), INT_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(physical_cores_come_before_their_siblings),
        cmocka_unit_test(workers_cover_every_seat_and_row_once),
        cmocka_unit_test(claims_cover_the_work_in_order_and_shrink),
        cmocka_unit_test(limits_come_from_the_tightest_cgroup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
