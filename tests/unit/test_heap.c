/* Accounts, their quota, and what JSON is reckoned to take. */
#include "base/heap.h"
#include "base/json.h"
#include "tests/unit/unit.h"

enum { MIB = 1 << 20 };

static moe_quota quota;
static moe_error err;
static int n_asked;

static void grant_demand(void *owner)
{
    (void)owner;
    n_asked++;
    quota.granted = moe_quota_demand(&quota);
}

static moe_account *enter_new(int granted, int obtainable, int largest)
{
    quota = (moe_quota){granted, obtainable, largest, .ask = grant_demand};
    n_asked = 0;
    moe_account *a = moe_account_open(&quota, NULL);
    moe_account_enter(a);
    return a;
}

static void leave(moe_account *a)
{
    moe_account_enter(NULL);
    moe_account_close(a);
}

MOE_TEST(a_block_stays_charged_until_it_is_freed)
{
    moe_account *a = enter_new(MIB, MIB, MIB);
    void *block = moe_alloc(1000);
    leave(a);
    assert_in_range(quota.used, 1000, 1100);
    block = moe_realloc(block, 5000);
    assert_in_range(quota.used, 5000, 5100);
    assert_null(moe_realloc(block, MIB));
    moe_free(block);
    assert_int_equal(quota.used, 0);
}

MOE_TEST(the_owner_is_asked_for_more)
{
    moe_account *a = enter_new(MIB, 64 * MIB, 64 * MIB);
    assert_false(moe_account_would_wait(1000));
    assert_true(moe_account_would_wait(MIB) && !n_asked);
    void *block = moe_alloc((size_t)8 * MIB);
    assert_true(block && n_asked == 1);
    assert_true(moe_quota_restrict(&quota, MIB) > 8L * MIB && quota.granted == MIB);
    moe_free(block);
    leave(a);
}

MOE_TEST(a_refusal_tells_whether_to_try_again)
{
    moe_account *a = enter_new(8 * MIB, 8 * MIB, 32 * MIB);
    assert_int_equal(moe_account_check(MOE_OK, &err), MOE_OK);
    assert_null(moe_alloc((size_t)20 * MIB));
    assert_int_equal(moe_account_check(MOE_OK, &err), MOE_ENOMEM);
    assert_true(quota.lacked > 20L * MIB);
    assert_null(moe_alloc((size_t)30 * MIB));
    assert_int_equal(moe_account_check(MOE_ENOMEM, &err), MOE_EINPUT);
    leave(a);
}

MOE_TEST(large_accounts_leave_room_for_small_ones)
{
    moe_account *large = enter_new(16 * MIB, 16 * MIB, 16 * MIB), *small = moe_account_open(&quota, NULL);
    moe_bytes all = {0};
    while (!all.failed)
        moe_bytes_add(&all, (char[1000]){0}, 1000);
    assert_in_range(quota.used, 8 * MIB, 14 * MIB - MOE_KEPT_FOR_SMALL_BYTES);
    moe_account_enter(small);
    void *block = moe_alloc(MOE_SMALL_ACCOUNT_BYTES - 100);
    assert_non_null(block);
    moe_free(block);
    moe_bytes_free(&all);
    leave(small);
    leave(large);
}

static int64_t most_used;

static void *watched_alloc(size_t bytes)
{
    void *block = moe_alloc(bytes);
    most_used = quota.used > most_used ? quota.used : most_used;
    return block;
}

MOE_TEST(json_takes_no_more_than_is_reckoned_and_not_far_less)
{
    static const char *const shapes[][3] = {
        {"[", "1,", "1]"},    {"[", "\"a\",", "1]"},         {"[", "{},", "1]"}, {"[", "[],", "1]"},
        {"\"", "abcd", "\""}, {"{", "\"%d\":1,", "\"\":1}"}, {"[0.", "1", "]"},  {"[", "{\"role\":\"user\"},", "1]"},
    };
    json_set_alloc_funcs(watched_alloc, moe_free);
    for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++) {
        for (int count = 1000; count < 5000; count += count / 8) {
            moe_bytes text = {0};
            moe_bytes_puts(&text, shapes[shape][0]);
            for (int i = 0; i < count; i++)
                moe_bytes_printf(&text, shapes[shape][1], i);
            moe_bytes_puts(&text, shapes[shape][2]);
            moe_account *a = enter_new(64 * MIB, 64 * MIB, 64 * MIB);
            most_used = 0;
            json_t *value = json_loadb(text.data, text.length, JSON_DECODE_ANY, NULL);
            assert_non_null(value);
            json_decref(value);
            leave(a);
            assert_in_range(moe_json_measure(text.data, text.length).heap_bytes, most_used, 3 * most_used);
            moe_bytes_free(&text);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_stays_charged_until_it_is_freed),
        cmocka_unit_test(the_owner_is_asked_for_more),
        cmocka_unit_test(a_refusal_tells_whether_to_try_again),
        cmocka_unit_test(large_accounts_leave_room_for_small_ones),
        cmocka_unit_test(json_takes_no_more_than_is_reckoned_and_not_far_less),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
