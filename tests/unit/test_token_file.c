#include "coordinator/cli/io/input.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Expects an error that holds `message`, or with NULL the ids 1, 20 and 99. */
static void check(const char *content, const char *message)
{
    char path[] = "tokens-XXXXXX";
    int fd = mkstemp(path);
    assert_int_equal(write(fd, content, strlen(content)), strlen(content));
    close(fd);

    moe_tokens tokens = {0};
    moe_error err = {""};
    moe_status st = moe_read_tokens(path, 100, &tokens, &err);
    unlink(path);
    assert_int_equal(st, message ? MOE_EINPUT : MOE_OK);
    if (message) {
        assert_non_null(strstr(err.message, message));
    } else {
        assert_int_equal(tokens.count, 3);
        assert_memory_equal(tokens.ids, ((int32_t[]){1, 20, 99}), 3 * sizeof(int32_t));
    }
    moe_tokens_free(&tokens);
}

MOE_TEST(reads_both_forms)
{
    check("1 20 99", NULL);
    check("\xef\xbb\xbf 1\r\n20\t99\r\n", NULL);
    check("[1, 20,\n99]\n", NULL);
}

MOE_TEST(names_the_line_of_a_mistake)
{
    check("1\n2\n100", "line 3: token id 100 is outside");
    check("99999999999999999999999", "outside");
    check("1\n-2", "line 2: expected a token id, found '-2'");
    check("1.5", "found '1.5'");
    check("[1, 2", "found the end of the file");
    check("[1,]", "expected a token id");
    check("[1] 2", "expected the end of the file");
    check(" \n", "no token ids");
    check("[]", "no token ids");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_both_forms),
        cmocka_unit_test(names_the_line_of_a_mistake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
