/* Cuts the special tokens out of a text, and hands what lies between them to the vocabulary's scheme. */
#include "coordinator/text/scheme.h"

#include <stdlib.h>
#include <string.h>

/* A scheme may triple the text, and symbols count their bytes in 32 bits. */
enum { MAX_TEXT_BYTES = 512 << 20 };

/* The text is a linked list of these: plain text, which may be empty, and then perhaps a special token. */
typedef struct {
    const char *text;
    size_t length;
    int32_t special;
    uint32_t next; /* 0 at the end: the first span follows none */
} span;

typedef struct {
    span *items;
    uint32_t count;
    uint32_t capacity;
    const char *text;         /* the whole of it */
    const bool *from_request; /* for each of its bytes, or NULL */
} span_list;

static bool append(span_list *list, span s)
{
    if (list->count == list->capacity) {
        uint32_t capacity = list->capacity ? 2 * list->capacity : 16;
        span *items = realloc(list->items, capacity * sizeof *items);
        if (!items)
            return false;
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = s;
    return true;
}

static const char *find_special(const span_list *list, span s, const moe_special *special)
{
    size_t length = special->spelling.length;
    for (const char *from = s.text;;) {
        const char *match = memmem(from, s.length - (from - s.text), special->spelling.bytes, length);
        if (!match || !special->is_reserved || !list->from_request ||
            !memchr(list->from_request + (match - list->text), true, length))
            return match;
        from = match + 1;
    }
}

/* What follows a match becomes a new span at the end of the array, where the same loop reaches it. */
static bool cut_out(span_list *list, const moe_special *special)
{
    for (uint32_t i = 0; i < list->count; i++) {
        span s = list->items[i];
        const char *match = find_special(list, s, special);
        if (!match)
            continue;
        size_t before = match - s.text, used = before + special->spelling.length;
        list->items[i] = (span){s.text, before, special->id, list->count};
        if (!append(list, (span){s.text + used, s.length - used, s.special, s.next}))
            return false;
    }
    return true;
}

static bool find_spans(const moe_vocab *v, const char *text, size_t length, unsigned flags, span_list *list)
{
    if (!append(list, (span){text, length, MOE_NO_TOKEN, 0}))
        return false;
    for (size_t i = 0; length > 0 && i < v->n_specials; i++) {
        const moe_special *special = &v->specials[i];
        bool is_wanted = (flags & MOE_TOKENIZE_SPECIAL) || v->types[special->id] == MOE_TOKEN_USER_DEFINED;
        if (is_wanted && !cut_out(list, special))
            return false;
    }
    return true;
}

static moe_status encode_spans(moe_encoder *e, const span *spans, unsigned flags)
{
    const moe_vocab *v = e->vocab;
    bool starts_with_bos = spans->length == 0 && spans->special == v->bos;
    if ((flags & MOE_TOKENIZE_BOS) && v->adds_bos && !starts_with_bos)
        MOE_TRY(moe_tokens_push(e->out, v->bos, e->err));

    for (const span *s = spans; s; s = s->next ? &spans[s->next] : NULL) {
        if (s->length > 0)
            MOE_TRY(v->scheme->encode(e, s->text, s->length));
        if (s->special != MOE_NO_TOKEN)
            MOE_TRY(moe_tokens_push(e->out, s->special, e->err));
    }
    return MOE_OK;
}

static moe_status emit_byte(moe_encoder *e, unsigned char byte)
{
    const moe_vocab *v = e->vocab;
    int32_t id = v->byte_tokens[byte] != MOE_NO_TOKEN ? v->byte_tokens[byte] : v->unknown;
    if (id == MOE_NO_TOKEN)
        return moe_fail(e->err, MOE_EINPUT, "%s: the text holds the byte 0x%02X, for which the model has no token",
                        v->gguf->path, byte);
    return moe_tokens_push(e->out, id, e->err);
}

moe_status moe_encoder_emit(moe_encoder *e, const char *text, int32_t n_symbols)
{
    for (int32_t i = 0; i < n_symbols; i++) {
        const moe_symbol *s = &e->merger.symbols[i];
        if (s->length > 0 && s->id != MOE_NO_TOKEN)
            MOE_TRY(moe_tokens_push(e->out, s->id, e->err));
        else
            for (int32_t at = s->start; at < s->start + s->length; at++)
                MOE_TRY(emit_byte(e, (unsigned char)text[at]));
    }
    return MOE_OK;
}

static moe_status tokenize(const moe_vocab *v, const char *text, const bool *from_request, size_t length,
                           unsigned flags, moe_tokens *out, moe_error *err)
{
    if (length > MAX_TEXT_BYTES)
        return moe_fail(err, MOE_EINPUT, "the text is larger than %d MiB; split it", MAX_TEXT_BYTES >> 20);
    span_list list = {.text = text, .from_request = from_request};
    moe_encoder e = {.vocab = v, .out = out, .err = err};
    moe_status st = find_spans(v, text, length, flags, &list) ? encode_spans(&e, list.items, flags)
                                                              : moe_vocab_out_of_memory(v, err);
    moe_merger_free(&e.merger);
    free(list.items);
    return st;
}

moe_status moe_tokenize(const moe_vocab *v, const char *text, size_t length, unsigned flags, moe_tokens *out,
                        moe_error *err)
{
    return tokenize(v, text, NULL, length, flags, out, err);
}

moe_status moe_tokenize_prompt(const moe_vocab *v, const char *text, const bool *from_request, size_t length,
                               moe_tokens *out, moe_error *err)
{
    return tokenize(v, text, from_request, length, MOE_TOKENIZE_BOS | MOE_TOKENIZE_SPECIAL, out, err);
}
