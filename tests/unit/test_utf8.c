#include "base/utf8.h"
#include "tests/unit/unit.h"

#include <string.h>

#define BAD "\xef\xbf\xbd"

/* The result must not depend on where the input is cut. */
static void check(const char *input, const char *expected)
{
    size_t length = strlen(input);
    for (size_t cut = 0; cut <= length; cut++) {
        char out[MOE_UTF8_ROOM(32)] = {0};
        moe_utf8_stream stream = {0};
        size_t written = moe_utf8_push(&stream, input, cut, out);
        assert_int_not_equal(expected[written] & 0xc0, 0x80); /* a piece ends between characters */
        written += moe_utf8_push(&stream, input + cut, length - cut, out + written);
        written += moe_utf8_flush(&stream, out + written);
        assert_int_equal(written, strlen(expected));
        assert_string_equal(out, expected);
    }
}

MOE_TEST(keeps_valid_text)
{
    check("aé€🦙\xf4\x8f\xbf\xbf", "aé€🦙\xf4\x8f\xbf\xbf");
}

MOE_TEST(replaces_an_unfinished_character_once)
{
    check("x\xf0\x9f\xa6", "x" BAD);
    check("\xe2\x82x\xe2é", BAD "x" BAD "é");
}

MOE_TEST(replaces_forbidden_forms)
{
    check("\x80\xff", BAD BAD);
    check("\xc0\xaf", BAD BAD);
    check("\xe0\x80\x80", BAD BAD BAD);
    check("\xed\xa0\x80", BAD BAD BAD);
    check("\xf4\x90\x80\x80", BAD BAD BAD BAD);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_valid_text),
        cmocka_unit_test(replaces_an_unfinished_character_once),
        cmocka_unit_test(replaces_forbidden_forms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
