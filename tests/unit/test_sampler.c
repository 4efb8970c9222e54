#include "coordinator/sampling/sampler.h"
#include "tests/unit/unit.h"

#include <math.h>

enum { N = 5, DRAWS = 20000 };

static const moe_tokens end_tokens = {(int32_t[]){1}, 1, 1};

static moe_candidate scratch[N];

static void accept_token(moe_sampler *s, int32_t id)
{
    assert_int_equal(moe_sampler_accept(s, id, &(moe_error){""}), MOE_OK);
}

static moe_sampler *open_sampler(moe_sampling params)
{
    moe_sampler *s;
    moe_error err;
    if (params.repeat_penalty == 0)
        params.repeat_penalty = 1;
    assert_int_equal(moe_sampler_open(&params, N, &end_tokens, scratch, &s, &err), MOE_OK);
    return s;
}

/* Draws from probabilities in the ratio 2:8:1:5:4, and expects the ratio `weights`. */
static void check_filtered(moe_sampling params, moe_token_filter *allows, const double weights[N])
{
    const float logits[N] = {logf(2), logf(8), logf(1), logf(5), logf(4)};
    moe_sampler *s = open_sampler(params);
    int counts[N] = {0};
    for (int i = 0; i < DRAWS; i++) {
        int32_t id = moe_sampler_pick_allowed(s, logits, allows, NULL);
        counts[id]++;
        accept_token(s, id);
    }
    moe_sampler_close(s);

    double total = 0;
    for (int id = 0; id < N; id++)
        total += weights[id];
    for (int id = 0; id < N; id++)
        assert_true(fabs((double)counts[id] / DRAWS - weights[id] / total) <= (weights[id] > 0 ? 0.015 : 0));
}

static void check_draws(moe_sampling params, const double weights[N])
{
    check_filtered(params, NULL, weights);
}

static bool is_even(void *calls, int32_t id)
{
    if (calls)
        ++*(int *)calls;
    return id % 2 == 0;
}

static bool is_this(void *only, int32_t id)
{
    return id == *(int32_t *)only;
}

MOE_TEST(each_step_shapes_the_distribution)
{
    check_draws((moe_sampling){.top_p = 1, .temp = 1}, (double[]){2, 8, 1, 5, 4});
    check_draws((moe_sampling){.top_p = 1, .temp = 0.5}, (double[]){4, 64, 1, 25, 16});
    check_draws((moe_sampling){.top_k = 3, .top_p = 1, .temp = 1}, (double[]){0, 8, 0, 5, 4});
    check_draws((moe_sampling){.top_p = 0.7, .temp = 1}, (double[]){0, 8, 0, 5, 4});
    check_draws((moe_sampling){.top_p = 0, .temp = 1}, (double[]){0, 1, 0, 0, 0});
    check_draws((moe_sampling){.top_p = 1, .min_p = 0.2, .temp = 1}, (double[]){2, 8, 0, 5, 4});
    check_draws((moe_sampling){.ignore_eos = true, .top_p = 1, .temp = 1}, (double[]){2, 0, 1, 5, 4});
}

MOE_TEST(top_p_comes_after_top_k_and_before_min_p_and_temperature)
{
    check_draws((moe_sampling){.top_k = 3, .top_p = 0.7, .temp = 1}, (double[]){0, 8, 0, 5, 0});
    check_draws((moe_sampling){.top_p = 0.7, .min_p = 0.4, .temp = 0.5}, (double[]){0, 64, 0, 25, 16});
}

MOE_TEST(greedy_takes_the_lower_id_and_skips_nan)
{
    moe_sampler *s = open_sampler((moe_sampling){.temp = 0});
    assert_int_equal(moe_sampler_pick(s, (float[]){NAN, 1, 3, 3, 2}), 2);
    assert_int_equal(moe_sampler_pick(s, (float[]){NAN, NAN, NAN, NAN, NAN}), 0);
    moe_sampler_close(s);
}

MOE_TEST(penalty_applies_once_and_within_the_window)
{
    moe_sampler *s = open_sampler((moe_sampling){.repeat_penalty = 2});
    accept_token(s, 0);
    accept_token(s, 0);
    assert_int_equal(moe_sampler_pick(s, (float[]){4, 1.5F, 0, 0, 0}), 0);
    assert_int_equal(moe_sampler_pick(s, (float[]){-1, -1.5F, -9, -9, -9}), 1);
    for (int i = 0; i < MOE_PENALTY_WINDOW; i++) {
        assert_int_equal(moe_sampler_pick(s, (float[]){4, 3, 0, 0, 0}), 1);
        accept_token(s, 4);
    }
    assert_int_equal(moe_sampler_pick(s, (float[]){4, 3, 0, 0, 0}), 0);
    moe_sampler_close(s);
}

MOE_TEST(a_seed_fixes_the_draws)
{
    /* SplitMix64 from 0 starts 0xe220..., 0x6e78..., 0x06c4..., 0xf88b... */
    const int expected[] = {4, 2, 0, 4};
    moe_sampler *s = open_sampler((moe_sampling){.top_p = 1, .temp = 1, .seed = 0});
    for (int i = 0; i < 4; i++) {
        for (int dropped = 0; dropped <= i; dropped++)
            assert_int_equal(moe_sampler_pick(s, (float[N]){0}), expected[i]);
        accept_token(s, expected[i]);
    }
    moe_sampler_close(s);
}

MOE_TEST(presence_and_frequency_count_the_reply_alone)
{
    moe_sampler *s = open_sampler((moe_sampling){.presence_penalty = 1, .frequency_penalty = 0.5});
    moe_sampler_accept_prompt(s, (int32_t[]){0, 0, 0}, 3);
    assert_int_equal(moe_sampler_pick(s, (float[]){4, 3.9F, 0, 0, 0}), 0);
    for (int i = 0; i < 3; i++)
        accept_token(s, 0);
    assert_int_equal(moe_sampler_pick(s, (float[]){4, 1.4F, 0, 0, 0}), 0);
    assert_int_equal(moe_sampler_pick(s, (float[]){4, 1.6F, 0, 0, 0}), 1);
    moe_sampler_close(s);
}

MOE_TEST(biases_shift_and_ban)
{
    moe_logit_bias biases[] = {{2, logf(6)}, {3, -INFINITY}};
    moe_sampling params = {.biases = biases, .n_biases = 2, .top_p = 1, .temp = 1};
    check_draws(params, (double[]){2, 8, 6, 0, 4});

    moe_sampler *s;
    moe_error err;
    biases[1].id = N;
    assert_int_equal(moe_sampler_open(&params, N, &end_tokens, scratch, &s, &err), MOE_EINPUT);
}

MOE_TEST(a_filter_comes_before_every_cut)
{
    check_filtered((moe_sampling){.top_p = 1, .temp = 1}, is_even, (double[]){2, 0, 1, 0, 4});
    check_filtered((moe_sampling){.top_k = 2, .top_p = 1, .temp = 1}, is_even, (double[]){2, 0, 0, 0, 4});
    check_filtered((moe_sampling){.top_p = 0.8, .temp = 1}, is_even, (double[]){2, 0, 0, 0, 4});
    check_filtered((moe_sampling){.top_p = 1, .min_p = 0.2, .temp = 1}, is_even, (double[]){2, 0, 1, 0, 4});
    check_filtered((moe_sampling){.temp = 0}, is_even, (double[]){0, 0, 0, 0, 1});
}

MOE_TEST(a_filter_is_asked_little_and_may_leave_nothing)
{
    const float logits[N] = {-20, 9, 8, -INFINITY, -500};
    moe_sampler *s = open_sampler((moe_sampling){.top_k = 1, .top_p = 1, .temp = 1});
    int calls = 0;
    assert_int_equal(moe_sampler_pick_allowed(s, logits, is_even, &calls), 2);
    assert_int_equal(calls, 2);
    for (int32_t only = -1; only < N; only++)
        assert_int_equal(moe_sampler_pick_allowed(s, logits, is_this, &only), only);
    moe_sampler_close(s);
}

MOE_TEST(logprobs_match_libm_and_stay_finite)
{
    enum { MANY = 150001 };
    static float logits[MANY];
    double total = 0;
    for (int id = 0; id < MANY; id++) {
        logits[id] = (float)(id * 7919 % 100003) * 0.0008F - 60;
        total += exp((double)logits[id]);
    }
    moe_logprob top[4];
    assert_true(fabs(moe_logprobs(logits, MANY, 12, top, 4) - (logits[12] - log(total))) < 2e-6);
    assert_true(fabs(top[0].logprob - (100002 * 0.0008F - 60 - log(total))) < 2e-6);

    assert_true(moe_logprobs((float[]){NAN, 2, -INFINITY, 2}, 4, 0, top, 4) == -9999);
    const int32_t order[] = {1, 3, 0, 2};
    for (int i = 0; i < 4; i++) {
        assert_int_equal(top[i].id, order[i]);
        assert_true(fabs(top[i].logprob - (i < 2 ? log(0.5) : -9999)) < 1e-7);
    }
    assert_true(moe_logprobs((float[]){INFINITY, 0}, 2, 0, NULL, 0) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_step_shapes_the_distribution),
        cmocka_unit_test(top_p_comes_after_top_k_and_before_min_p_and_temperature),
        cmocka_unit_test(greedy_takes_the_lower_id_and_skips_nan),
        cmocka_unit_test(penalty_applies_once_and_within_the_window),
        cmocka_unit_test(a_seed_fixes_the_draws),
        cmocka_unit_test(presence_and_frequency_count_the_reply_alone),
        cmocka_unit_test(biases_shift_and_ban),
        cmocka_unit_test(a_filter_comes_before_every_cut),
        cmocka_unit_test(a_filter_is_asked_little_and_may_leave_nothing),
        cmocka_unit_test(logprobs_match_libm_and_stay_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
