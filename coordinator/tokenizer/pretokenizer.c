#include "coordinator/tokenizer/pretokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

struct moe_pretokenizer {
    int n_passes;
    pcre2_code *passes[MOE_MAX_PASSES];
    pcre2_match_context *limits;
};

typedef struct {
    const moe_pretokenizer *pretokenizer;
    pcre2_match_data *match;
    moe_word_sink *sink;
    void *context;
    moe_error *err;
} cutting;

static moe_status fail_pcre2(int code, moe_error *err)
{
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(code, cause, sizeof cause);
    return moe_fail(err, MOE_ESYSTEM, "pre-tokenizer: PCRE2: %s", (const char *)cause);
}

static moe_status compile(moe_pretokenizer *p, const moe_patterns *patterns, moe_error *err)
{
    p->limits = pcre2_match_context_create(NULL);
    if (!p->limits)
        return fail_pcre2(PCRE2_ERROR_NOMEMORY, err);
    /* The patterns take linear time, but one enormous word can still pass the default limit. */
    pcre2_set_match_limit(p->limits, UINT32_MAX);

    for (; p->n_passes < MOE_MAX_PASSES && patterns->passes[p->n_passes]; p->n_passes++) {
        int code;
        PCRE2_SIZE offset;
        pcre2_code *pass = pcre2_compile((PCRE2_SPTR)patterns->passes[p->n_passes], PCRE2_ZERO_TERMINATED, PCRE2_UTF,
                                         &code, &offset, NULL);
        if (!pass)
            return fail_pcre2(code, err);
        pcre2_jit_compile(pass, PCRE2_JIT_COMPLETE); /* Where this fails, PCRE2 interprets. */
        p->passes[p->n_passes] = pass;
    }
    return MOE_OK;
}

moe_status moe_pretokenizer_open(const moe_patterns *patterns, moe_pretokenizer **out, moe_error *err)
{
    *out = NULL;
    moe_pretokenizer *p = calloc(1, sizeof *p);
    if (!p)
        return fail_pcre2(PCRE2_ERROR_NOMEMORY, err);
    moe_status st = compile(p, patterns, err);
    if (st == MOE_OK)
        *out = p;
    else
        moe_pretokenizer_close(p);
    return st;
}

void moe_pretokenizer_close(moe_pretokenizer *p)
{
    if (!p)
        return;
    for (int i = 0; i < p->n_passes; i++)
        pcre2_code_free(p->passes[i]);
    pcre2_match_context_free(p->limits);
    free(p);
}

/* NOLINTNEXTLINE(misc-no-recursion): one level for each pass */
static moe_status cut(const cutting *c, int pass, const char *text, size_t length)
{
    const moe_pretokenizer *p = c->pretokenizer;
    if (pass == p->n_passes)
        return length > 0 ? c->sink(c->context, text, length) : MOE_OK;

    for (size_t done = 0; done < length;) {
        int code =
            pcre2_match(p->passes[pass], (PCRE2_SPTR)text, length, done, PCRE2_NO_UTF_CHECK, c->match, p->limits);
        if (code == PCRE2_ERROR_NOMATCH)
            return cut(c, pass + 1, text + done, length - done);
        if (code < 0)
            return fail_pcre2(code, c->err);

        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(c->match);
        size_t start = bounds[0], end = bounds[1];
        MOE_TRY(cut(c, pass + 1, text + done, start - done));
        MOE_TRY(cut(c, pass + 1, text + start, end - start));
        done = end;
    }
    return MOE_OK;
}

moe_status moe_pretokenize(const moe_pretokenizer *p, const char *text, size_t length, moe_word_sink *sink,
                           void *context, moe_error *err)
{
    cutting c = {p, pcre2_match_data_create(1, NULL), sink, context, err};
    if (!c.match)
        return fail_pcre2(PCRE2_ERROR_NOMEMORY, err);
    moe_status st = cut(&c, 0, text, length);
    pcre2_match_data_free(c.match);
    return st;
}
