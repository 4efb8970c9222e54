/* Reads a file of token ids. */
#include "coordinator/cli/io/input.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_QUOTED_BYTES = 24 };

/* The NUL after the text stops every loop. */
typedef struct {
    const char *name;
    const char *at, *end;
    size_t line;
    int32_t n_vocab;
    moe_tokens *out;
    moe_error *err;
} scanner;

static void skip_space(scanner *s)
{
    for (; isspace((unsigned char)*s->at); s->at++)
        s->line += *s->at == '\n';
}

/* Takes `c` and the white space after it, if it comes next. */
static bool take(scanner *s, char c)
{
    if (*s->at != c)
        return false;
    s->at++;
    skip_space(s);
    return true;
}

static int quoted_length(size_t length)
{
    return length < MAX_QUOTED_BYTES ? (int)length : MAX_QUOTED_BYTES;
}

static moe_status fail_expected(const scanner *s, const char *wanted)
{
    if (*s->at == '\0')
        return moe_fail(s->err, MOE_EINPUT, "%s: line %zu: expected %s, found %s", s->name, s->line, wanted,
                        s->at == s->end ? "the end of the file" : "a NUL byte");
    return moe_fail(s->err, MOE_EINPUT, "%s: line %zu: expected %s, found '%.*s'", s->name, s->line, wanted,
                    quoted_length(strcspn(s->at, " \t\r\n")), s->at);
}

/* `separators` may follow the id, besides white space. */
static moe_status take_id(scanner *s, const char *separators)
{
    size_t digits = strspn(s->at, "0123456789");
    char after = s->at[digits];
    if (digits == 0 || !(isspace((unsigned char)after) || strchr(separators, after)))
        return fail_expected(s, "a token id");
    long long id = strtoll(s->at, NULL, 10); /* saturates */
    if (id >= s->n_vocab)
        return moe_fail(s->err, MOE_EINPUT, "%s: line %zu: token id %.*s is outside the vocabulary (0 to %" PRId32 ")",
                        s->name, s->line, quoted_length(digits), s->at, s->n_vocab - 1);
    s->at += digits;
    skip_space(s);
    return moe_tokens_push(s->out, (int32_t)id, s->err);
}

static moe_status take_array_items(scanner *s)
{
    if (take(s, ']'))
        return MOE_OK;
    do
        MOE_TRY(take_id(s, ",]"));
    while (take(s, ','));
    return take(s, ']') ? MOE_OK : fail_expected(s, "',' or ']'");
}

static moe_status take_all(scanner *s)
{
    size_t count_before = s->out->count;
    skip_space(s);
    if (take(s, '['))
        MOE_TRY(take_array_items(s));
    else
        while (s->at < s->end)
            MOE_TRY(take_id(s, ""));

    if (s->at < s->end)
        return fail_expected(s, "the end of the file");
    if (s->out->count == count_before)
        return moe_fail(s->err, MOE_EINPUT, "%s: holds no token ids", s->name);
    return MOE_OK;
}

moe_status moe_read_tokens(const char *path, int32_t n_vocab, moe_tokens *out, moe_error *err)
{
    moe_text text;
    MOE_TRY(moe_read_text_within(path, MOE_MAX_PROMPT_BYTES, &text, err));
    scanner s = {moe_input_name(path), text.bytes, text.bytes + text.length, 1, n_vocab, out, err};
    moe_status st = take_all(&s);
    free(text.bytes);
    return st;
}
