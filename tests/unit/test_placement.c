/* Seats, worker plans, claims and cgroup limits, on machines that are only described. */
#include "base/resources.h"
#include "coordinator/experts/plan.h"
#include "shm/claim.h"
#include "tests/unit/unit.h"

#include <limits.h>
#include <stdlib.h>

static moe_machine machine;
static moe_seating seating;

static void seat(const char *description, int threads)
{
    moe_topology *t;
    moe_error err;
    setenv("HWLOC_SYNTHETIC", description, 1);
    assert_int_equal(moe_topology_open(&t, &err), MOE_OK);
    moe_topology_describe(t, &machine);
    moe_seat_threads(&machine, threads, 0, &seating);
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
                moe_row_share rows = moe_share_rows(1027, w->portion.from, w->portion.to, threads);
                assert_int_equal(rows.first, row);
                assert_true(row % 16 == 0 || row == 1027);
                row += rows.count;
                int first_cpu = x.holders[w->first_holder].cpu,
                    last_cpu = x.holders[w->first_holder + w->n_holders - 1].cpu;
                assert_true(x.n_workers < seating.n_domains || first_cpu / 3 == last_cpu / 3);
            }
            assert_int_equal(row, 1027);
        }
    }
}

MOE_TEST(efficiency_cores_come_second_and_take_less)
{
    machine = (moe_machine){.n_cpus = 6, .quota = INT_MAX};
    for (int i = 0; i < 6; i++) /* two efficiency cores, then two performance cores with a sibling each */
        machine.cpus[i] = (moe_cpu){.cpu = i, .slow = i < 2, .sibling = i >= 2 && i % 2};
    moe_seat_threads(&machine, 2, 0, &seating);
    assert_true(seating.seats[0].cpu == 2 && seating.seats[1].cpu == 4);
    moe_seat_threads(&machine, 0, 0, &seating);
    assert_int_equal(seating.n_seats, 4);
    assert_true(seating.seats[0].share < seating.seats[3].share);
}

MOE_TEST(threads_follow_the_quota)
{
    seat("node:2 core:32 pu:2", 1);
    machine.quota = 1;
    moe_seat_threads(&machine, 0, 0, &seating);
    assert_true(seating.n_seats == 1 && !seating.crowded);
    moe_seat_threads(&machine, 2, 0, &seating);
    assert_true(seating.crowded);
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
    assert_int_equal(moe_available_memory(MOE_MACHINES "/cgroup1"), 5000 * 1024);
    assert_int_equal(moe_cpu_quota("/nonexistent"), INT_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(physical_cores_come_before_their_siblings),
        cmocka_unit_test(workers_cover_every_seat_and_row_once),
        cmocka_unit_test(efficiency_cores_come_second_and_take_less),
        cmocka_unit_test(threads_follow_the_quota),
        cmocka_unit_test(claims_cover_the_work_in_order_and_shrink),
        cmocka_unit_test(limits_come_from_the_tightest_cgroup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
