#include "coordinator/cli/options/options.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define PARSE(...) parse((char *[]){"moerun", __VA_ARGS__, NULL})

static moe_options parse(char **argv)
{
    int argc = 0;
    while (argv[argc])
        argc++;
    moe_options o;
    moe_error err;
    assert_int_equal(moe_options_parse(argc, argv, &o, &err), MOE_OK);
    return o;
}

MOE_TEST(values_reach_their_fields)
{
    moe_options o = PARSE("-p", "info", "--temp=0.5", "m.gguf", "-s", "4294967296", "--kv-type", "Q8_0", "-t", "3");
    assert_int_equal(o.command, MOE_CMD_GENERATE);
    assert_string_equal(o.model, "m.gguf");
    assert_string_equal(o.prompt, "info");
    assert_string_equal(o.kv_type, "q8_0");
    assert_true(o.sampling.temp == 0.5 && o.sampling.seed == 4294967296 && o.sampling.top_k == 40);
    assert_true(o.threads == 3 && o.workers == 0 && o.context == 0 && o.n_predict == -1);
}

MOE_TEST(the_command_decides_what_a_flag_means)
{
    moe_options o = PARSE("-p", "0", "bench", "-m", "m.gguf", "-d", "7");
    assert_null(o.prompt);
    assert_true(o.bench_prefill == 0 && o.bench_decode == 128 && o.bench_depth == 7 && o.bench_repeats == 5);
    assert_int_equal(PARSE("perplexity", "m.gguf", "-f", "-").context, 512);
}

MOE_TEST(two_dashes_end_the_flags)
{
    assert_string_equal(PARSE("info", "--", "-m.gguf").model, "-m.gguf");
}

static void assert_device(moe_options o, moe_device_kind kind, int index)
{
    assert_int_equal(o.device.kind, kind);
    assert_int_equal(o.device.index, index);
}

MOE_TEST(names_of_devices)
{
    unsetenv("MOERUN_DEVICE");
    assert_device(PARSE("m.gguf"), MOE_DEVICE_AUTO, MOE_BEST_DEVICE);
    assert_device(PARSE("m.gguf", "--device", "OpenCL:2"), MOE_DEVICE_OPENCL, 2);
    assert_device(PARSE("m.gguf", "--device", "CUDA1,CUDA0", "-ngl", "99"), MOE_DEVICE_AUTO, 1);
    assert_device(PARSE("m.gguf", "-dev", "Vulkan1"), MOE_DEVICE_AUTO, MOE_BEST_DEVICE);
    assert_device(PARSE("m.gguf", "-ngl", "0", "-dev", "CUDA0"), MOE_DEVICE_CPU, MOE_BEST_DEVICE);
    assert_device(PARSE("m.gguf", "--device", "cuda", "-ngl", "0"), MOE_DEVICE_CUDA, MOE_BEST_DEVICE);
}

MOE_TEST(sizes_of_the_cache_of_experts)
{
    assert_true(PARSE("m.gguf").gpu_cache < 0);
    assert_true(PARSE("m.gguf", "--gpu-cache", "0").gpu_cache == 0);
    assert_true(PARSE("m.gguf", "--moe-cache-mib", "8192").gpu_cache == 8LL << 30);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_reach_their_fields),     cmocka_unit_test(the_command_decides_what_a_flag_means),
        cmocka_unit_test(two_dashes_end_the_flags),      cmocka_unit_test(names_of_devices),
        cmocka_unit_test(sizes_of_the_cache_of_experts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
