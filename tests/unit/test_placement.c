/* Cores, worker plans, claims and cgroup limits, on machines that are only described. */
#include "base/resources.h"
#include "coordinator/experts/plan.h"
#include "shm/claim.h"
#include "tests/unit/unit.h"

#include <limits.h>
#include <stdlib.h>

static moe_machine machine;
static moe_affinity affinity;

static void describe(const char *description, int threads)
{
    moe_topology *t;
    moe_error err;
    setenv("HWLOC_SYNTHETIC", description, 1);
    assert_int_equal(moe_topology_open(&t, &err), MOE_OK);
    moe_topology_describe(t, &machine);
    moe_plan_affinity(&machine, threads, 0, &affinity);
    moe_topology_close(t);
}

MOE_TEST(physical_cores_come_before_their_siblings)
{
    describe("node:2 core:4 pu:2", 0);
    assert_int_equal(affinity.n_cores, moe_cpu_quota("") < 8 ? moe_cpu_quota("") : 8);
    describe("node:2 core:4 pu:2", 8);
    assert_int_equal(affinity.n_nodes, 2);
    for (int i = 0; i < 8; i++) {
        assert_int_equal(affinity.cores[i].cpu / 2, i);
        assert_int_equal(affinity.cores[i].node, i / 4);
    }
    describe("node:2 core:4 pu:2", 17);
    assert_true(affinity.oversubscribed);
}

MOE_TEST(workers_cover_every_core_and_row_once)
{
    static moe_exchange x;
    for (int threads = 1; threads <= 13; threads++) {
        describe("node:3 core:3 pu:1", threads);
        for (x.n_workers = 1; x.n_workers <= 20; x.n_workers++) {
            moe_plan_workers(&affinity, &x);
            int chained = 0, row = 0;
            for (int s = 0; s < threads; s++) {
                assert_int_not_equal(x.threads[s].after, MOE_NO_THREAD);
                for (int h = s; x.threads[h].after != MOE_NO_THREAD; h = x.threads[h].after, chained++) {
                    assert_int_equal(x.threads[x.threads[h].after].before, h);
                    assert_int_equal(x.threads[x.threads[h].after].cpu, affinity.cores[s].cpu);
                }
            }
            assert_int_equal(chained, x.n_threads - threads);
            for (const moe_worker_plan *w = x.workers; w < x.workers + x.n_workers; w++) {
                moe_row_share rows = moe_share_rows(1027, w->portion.from, w->portion.to, threads);
                assert_int_equal(rows.first, row);
                assert_true(row % 16 == 0 || row == 1027);
                row += rows.count;
                int first_cpu = x.threads[w->first_thread].cpu,
                    last_cpu = x.threads[w->first_thread + w->n_threads - 1].cpu;
                assert_true(x.n_workers < affinity.n_nodes || first_cpu / 3 == last_cpu / 3);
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
    moe_plan_affinity(&machine, 2, 0, &affinity);
    assert_true(affinity.cores[0].cpu == 2 && affinity.cores[1].cpu == 4);
    moe_plan_affinity(&machine, 0, 0, &affinity);
    assert_int_equal(affinity.n_cores, 4);
    assert_true(affinity.cores[0].share < affinity.cores[3].share);
}

MOE_TEST(threads_follow_the_quota)
{
    describe("node:2 core:32 pu:2", 1);
    machine.quota = 1;
    moe_plan_affinity(&machine, 0, 0, &affinity);
    assert_true(affinity.n_cores == 1 && !affinity.oversubscribed);
    moe_plan_affinity(&machine, 2, 0, &affinity);
    assert_true(affinity.oversubscribed);
}

MOE_TEST(cores_that_share_an_l3_cache_form_a_group)
{
    describe("pack:2 [numa] l3:3 core:4 pu:1", 24);
    assert_int_equal(affinity.n_groups, 6);
    assert_true(affinity.nodes[1].first_group == 3 && affinity.nodes[1].n_groups == 3);
    for (int i = 0; i < 24; i++)
        assert_int_equal(affinity.cores[i].group, affinity.cores[i].cpu / 4);
    describe("l3:1 core:40 pu:1", 40);
    assert_int_equal(affinity.groups[1].first_core, MOE_MAX_GROUP_CORES);
}

/* However far each group has come, one thread that goes on alone finds all that is left, and nothing twice. */
MOE_TEST(a_thread_takes_what_other_groups_have_left)
{
    enum { UNITS = 700 };
    moe_work_item items[] = {{UNITS, 9, 0}, {0, 1, 0}, {UNITS, 2, 0}};
    moe_work_prepare(items, 3);
    for (int head_start = 0; head_start < 200; head_start += 7) {
        moe_work_queue queues[] = {{0, 5, 8}, {0, 13, 1}, {0, 14, 3}};
        moe_claimer early = {queues, 3, 0, items, 3, .max_units = 16}, late = {queues, 3, 1, items, 3, .max_units = 16};
        int times[3][UNITS] = {0};
        moe_claim c;
        for (int n = 0; (n < head_start && moe_work_claim(&early, &c)) || moe_work_claim(&late, &c); n++)
            for (int unit = c.first; unit < c.first + c.count; unit++)
                times[c.item][unit]++;
        for (int unit = 0; unit < UNITS; unit++)
            assert_true(times[0][unit] == 1 && times[2][unit] == 1);
    }
}

MOE_TEST(claims_cover_the_work_in_order_and_shrink)
{
    moe_work_item items[] = {{0, 1, 0}, {100, 9, 0}, {0, 1, 0}, {50, 2, 0}};
    moe_work_prepare(items, 4);
    moe_claimer claimer = {&(moe_work_queue){.n_threads = 3}, 1, 0, items, 4, .max_units = 16};
    int done[4] = {0}, last = 0;
    for (moe_claim c; moe_work_claim(&claimer, &c); done[c.item] += last = c.count) {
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

/* Both have 1,500,000 bytes of a file locked, and 100,000 of anonymous memory, which must not count twice. */
MOE_TEST(memory_that_cannot_be_reclaimed_is_not_available)
{
    assert_int_equal(moe_available_memory(MOE_MACHINES "/cgroup1-locked"), 1300000);
    assert_int_equal(moe_available_memory(MOE_MACHINES "/cgroup2-locked"), 1290000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(physical_cores_come_before_their_siblings),
        cmocka_unit_test(workers_cover_every_core_and_row_once),
        cmocka_unit_test(efficiency_cores_come_second_and_take_less),
        cmocka_unit_test(threads_follow_the_quota),
        cmocka_unit_test(cores_that_share_an_l3_cache_form_a_group),
        cmocka_unit_test(a_thread_takes_what_other_groups_have_left),
        cmocka_unit_test(claims_cover_the_work_in_order_and_shrink),
        cmocka_unit_test(limits_come_from_the_tightest_cgroup),
        cmocka_unit_test(memory_that_cannot_be_reclaimed_is_not_available),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
