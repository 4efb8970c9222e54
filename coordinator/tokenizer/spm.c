/* SentencePiece: start from characters, and join the neighbours that spell the token with the highest score. */
#include "coordinator/tokenizer/scheme.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <utf8proc.h>

/* U+2581, which spellings have in place of a space. */
static const unsigned char space_mark[] = {0xe2, 0x96, 0x81};

typedef struct {
    const moe_vocab *vocab;
    const char *text;
} marked_text;

void moe_spm_find_byte_tokens(moe_vocab *v)
{
    for (int byte = 0; byte < 256; byte++)
        v->byte_tokens[byte] = MOE_NO_TOKEN;
    for (int32_t id = 0; id < v->size; id++) {
        int byte = moe_byte_from_spelling(v->spellings[id]);
        if (byte >= 0)
            v->byte_tokens[byte] = id;
    }
}

static moe_status load(moe_vocab *v, moe_error *err)
{
    const moe_gguf_value *scores = NULL;
    MOE_TRY(moe_vocab_column(v, "tokenizer.ggml.scores", MOE_GGUF_FLOAT, &scores, err));
    v->spm.scores = scores ? scores->floats : NULL;
    for (int32_t id = 0; scores && id < v->size; id++)
        if (isnan(scores->floats[id]))
            return moe_fail(err, MOE_EINPUT, "%s: the score of token %" PRId32 " is not a number", v->gguf->path, id);

    moe_spm_find_byte_tokens(v);
    v->unknown = 0;
    v->bos = 1;
    v->eos = 2;
    v->adds_bos = true;
    v->spm.adds_space = true;
    return moe_gguf_bool(v->gguf, "tokenizer.ggml.add_space_prefix", &v->spm.adds_space, err);
}

static int32_t join_by_score(const void *context, const moe_symbol *left, const moe_symbol *right, float *cost)
{
    const marked_text *m = context;
    const double *scores = m->vocab->spm.scores;
    int32_t id = moe_table_get(&m->vocab->ids, m->text + left->start, left->length + right->length);
    *cost = id >= 0 && scores ? (float)-scores[id] : 0;
    return moe_unless_control(m->vocab, id);
}

/* A stray byte is a character of its own. */
static int32_t character_bytes(const char *text, int32_t length)
{
    utf8proc_int32_t character;
    int32_t step = (int32_t)utf8proc_iterate((const utf8proc_uint8_t *)text, length, &character);
    return step < 1 ? 1 : step;
}

static moe_status encode_run(moe_encoder *e, const char *text, int32_t length, moe_merge_rule *rule)
{
    MOE_TRY(moe_encoder_admit(e, text, length));
    MOE_TRY(moe_merger_reserve(&e->merger, length, e->err));
    int32_t n_symbols = 0;
    for (int32_t at = 0, step; at < length; at += step) {
        step = character_bytes(text + at, length - at);
        int32_t id = moe_unless_control(e->vocab, moe_table_get(&e->vocab->ids, text + at, step));
        e->merger.symbols[n_symbols++] = (moe_symbol){.start = at, .length = step, .id = id};
    }
    if (rule)
        moe_merge(&e->merger, n_symbols, rule, e->vocab);
    else
        moe_merge(&e->merger, n_symbols, join_by_score, &(marked_text){e->vocab, text});
    return moe_encoder_emit(e, text, n_symbols);
}

/* No merge crosses a place that no token spans, so the runs between such places are merged one by one. */
static moe_status encode_marked(moe_encoder *e, const char *text, int32_t length, moe_merge_rule *rule)
{
    for (int32_t start = 0, end = 0; start < length; start = end) {
        do
            end += character_bytes(text + end, length - end);
        while (end < length && moe_pairs_join(&e->vocab->pairs, text + end));
        MOE_TRY(encode_run(e, text + start, end - start, rule));
    }
    return MOE_OK;
}

static bool needs_space(const moe_encoder *e, const char *text, size_t length)
{
    const moe_vocab *v = e->vocab;
    bool has_space =
        text[0] == ' ' || (length >= sizeof space_mark && memcmp(text, space_mark, sizeof space_mark) == 0);
    return v->spm.adds_space && !(v->spm.never_doubles_space && has_space) &&
           !(v->spm.only_at_start && e->follows_special);
}

moe_status moe_spm_encode(moe_encoder *e, const char *text, size_t length, moe_merge_rule *rule)
{
    moe_bytes marked = {0};
    moe_bytes_add(&marked, space_mark, needs_space(e, text, length) ? sizeof space_mark : 0);
    for (const char *at = text, *end = text + length, *space; at < end; at = space ? space + 1 : end) {
        space = memchr(at, ' ', end - at);
        moe_bytes_add(&marked, at, (space ? space : end) - at);
        moe_bytes_add(&marked, space_mark, space ? sizeof space_mark : 0);
    }
    moe_status st = marked.failed ? moe_vocab_out_of_memory(e->vocab, e->err)
                                  : encode_marked(e, marked.data, (int32_t)marked.length, rule);
    moe_bytes_free(&marked);
    return st;
}

static moe_status encode(moe_encoder *e, const char *text, size_t length)
{
    return moe_spm_encode(e, text, length, NULL);
}

size_t moe_spm_decode(moe_gguf_text spelling, char *out)
{
    size_t length = 0;
    for (size_t at = 0; at < spelling.length;) {
        bool is_mark = strncmp(spelling.bytes + at, (const char *)space_mark, sizeof space_mark) == 0;
        out[length++] = is_mark ? ' ' : spelling.bytes[at];
        at += is_mark ? sizeof space_mark : 1;
    }
    return length;
}

const moe_scheme moe_scheme_spm = {"llama", load, encode, moe_spm_decode, .merges_bytes = false};
