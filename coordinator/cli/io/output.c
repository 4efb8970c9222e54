#include "coordinator/cli/io/output.h"

#include "base/json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

moe_status moe_output_flush(moe_error *err)
{
    if (fflush(stdout) != 0)
        return moe_fail(err, MOE_ESYSTEM, "cannot write to standard output: %s", strerror(errno));
    if (ferror(stdout))
        return moe_fail(err, MOE_ESYSTEM, "cannot write to standard output");
    return MOE_OK;
}

bool moe_output_is_shared(void)
{
    struct stat out, errors;
    return !fstat(STDOUT_FILENO, &out) && !fstat(STDERR_FILENO, &errors) && out.st_dev == errors.st_dev &&
           out.st_ino == errors.st_ino;
}

moe_status moe_output_json(json_t *value, moe_error *err)
{
    moe_bytes text = {0};
    moe_json_dump(&text, value, JSON_REAL_PRECISION(10));
    json_decref(value);
    bool failed = text.failed;
    if (!failed)
        puts(text.data);
    moe_bytes_free(&text);
    if (failed)
        return moe_fail(err, MOE_ENOMEM, "out of memory for the JSON output");
    return moe_output_flush(err);
}

void moe_output_tokens(const moe_tokens *tokens)
{
    putchar('[');
    for (size_t i = 0; i < tokens->count; i++)
        printf("%s%" PRId32, i ? ", " : "", tokens->ids[i]);
    puts("]");
}

json_t *moe_json_text(const char *bytes, size_t length)
{
    moe_bytes valid = {0};
    moe_bytes_add_utf8(&valid, bytes, length);
    json_t *text = valid.failed ? NULL : json_stringn(moe_bytes_text(&valid), valid.length);
    moe_bytes_free(&valid);
    return text;
}
