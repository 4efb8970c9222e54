/* Log-probabilities in the shapes of both endpoints, and the echoed prompt that they may cover. */
#include "coordinator/server/openai/answer.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

typedef struct {
    moe_choice *choice;
    const moe_vocab *vocab;
    moe_bytes *out;
    int n_top;
} writer;

/* Writes one token: `score[0]` is its own, and the top ones follow. */
typedef void column(const writer *w, const moe_logprob *score);

static long count_characters(const char *text, size_t length)
{
    long count = 0;
    for (size_t i = 0; i < length; i++)
        count += (text[i] & 0xc0) != 0x80;
    return count;
}

static long printed_characters(const moe_vocab *vocab, int32_t id)
{
    size_t length;
    const char *piece = moe_vocab_piece(vocab, id, &length);
    return count_characters(piece, length);
}

void moe_add_echo(const moe_choice *c, moe_bytes *out)
{
    moe_bytes_add(out, json_string_value(c->prompt_text), json_string_length(c->prompt_text));
    for (size_t i = 0, length; c->answer->request.echo && !c->prompt_text && i < c->prompt->count; i++) {
        const char *piece = moe_vocab_piece(c->answer->service->vocab, c->prompt->ids[i], &length);
        moe_bytes_add(out, piece, length);
    }
}

/* The first token begins before the echoed text if the tokenizer put a space in front. */
void moe_begin_scores(moe_choice *c)
{
    c->offset = count_characters(json_string_value(c->prompt_text), json_string_length(c->prompt_text));
    for (size_t i = 0; c->prompt_text && i < c->prompt->count; i++)
        c->offset -= printed_characters(c->answer->service->vocab, c->prompt->ids[i]);
    moe_record_scores(c, (moe_logprob[1 + MOE_MAX_TOP_LOGPROBS]){{c->prompt->ids[0], NAN}});
}

static bool is_utf8(const char *bytes, size_t length)
{
    utf8proc_int32_t character;
    for (utf8proc_ssize_t at = 0, step; at < (utf8proc_ssize_t)length; at += step)
        if ((step = utf8proc_iterate((const utf8proc_uint8_t *)bytes + at, (utf8proc_ssize_t)length - at, &character)) <
            0)
            return false;
    return true;
}

/* A part of a character is spelled as OpenAI does: bytes:\xe2\x82. */
static void write_token(const writer *w, const moe_logprob *score)
{
    size_t length;
    const char *label = moe_vocab_label(w->vocab, score->id, &length);
    if (is_utf8(label, length)) {
        moe_bytes_quote(w->out, label, length);
        return;
    }
    moe_bytes_puts(w->out, "\"bytes:");
    for (size_t i = 0; i < length; i++)
        moe_bytes_printf(w->out, "\\\\x%02x", (unsigned char)label[i]);
    moe_bytes_puts(w->out, "\"");
}

/* Nine digits give a float back exactly. */
static void write_logprob(const writer *w, const moe_logprob *score)
{
    if (isnan(score->logprob))
        moe_bytes_puts(w->out, "null");
    else
        moe_bytes_printf(w->out, "%#.9g", score->logprob);
}

static void write_offset(const writer *w, const moe_logprob *score)
{
    moe_bytes_printf(w->out, "%ld", w->choice->offset > 0 ? w->choice->offset : 0);
    w->choice->offset += printed_characters(w->vocab, score->id);
}

static bool are_spelled_alike(const moe_vocab *vocab, int32_t a, int32_t b)
{
    size_t a_length, b_length;
    const char *a_label = moe_vocab_label(vocab, a, &a_length), *b_label = moe_vocab_label(vocab, b, &b_length);
    return a_length == b_length && memcmp(a_label, b_label, a_length) == 0;
}

/* The top tokens and then the chosen one, each spelling once. */
static void write_top_map(const writer *w, const moe_logprob *score)
{
    if (isnan(score->logprob)) {
        moe_bytes_puts(w->out, "null");
        return;
    }
    for (int i = 1; i <= w->n_top + 1; i++) {
        const moe_logprob *item = i <= w->n_top ? &score[i] : score;
        int first = 1;
        while (first < i && !are_spelled_alike(w->vocab, score[first].id, item->id))
            first++;
        if (first < i)
            continue;
        moe_bytes_puts(w->out, i == 1 ? "{" : ",");
        write_token(w, item);
        moe_bytes_puts(w->out, ":");
        write_logprob(w, item);
    }
    moe_bytes_puts(w->out, "}");
}

/* Leaves the object open. */
static void write_chat_fields(const writer *w, const moe_logprob *score)
{
    moe_bytes_puts(w->out, "{\"token\":");
    write_token(w, score);
    moe_bytes_puts(w->out, ",\"logprob\":");
    write_logprob(w, score);
    moe_bytes_puts(w->out, ",\"bytes\":[");
    size_t length;
    const char *piece = moe_vocab_piece(w->vocab, score->id, &length);
    for (size_t i = 0; i < length; i++)
        moe_bytes_printf(w->out, i ? ",%d" : "%d", (unsigned char)piece[i]);
    moe_bytes_puts(w->out, "]");
}

static void write_chat_entry(const writer *w, const moe_logprob *score)
{
    write_chat_fields(w, score);
    moe_bytes_puts(w->out, ",\"top_logprobs\":[");
    for (int i = 1; i <= w->n_top; i++) {
        write_chat_fields(w, score + i);
        moe_bytes_puts(w->out, i < w->n_top ? "}," : "}");
    }
    moe_bytes_puts(w->out, "]}");
}

/* What precedes each array of an endpoint, and what writes its items. */
static const struct {
    const char *lead;
    column *write;
} layouts[][MOE_SCORE_COLUMNS] = {
    [MOE_API_CHAT] = {{"{\"refusal\":null,\"content\":[", write_chat_entry}},
    [MOE_API_TEXT] = {{"{\"tokens\":[", write_token},
                      {"],\"token_logprobs\":[", write_logprob},
                      {"],\"top_logprobs\":[", write_top_map},
                      {"],\"text_offset\":[", write_offset}},
};

void moe_record_scores(moe_choice *c, const moe_logprob *scores)
{
    const moe_openai_request *r = &c->answer->request;
    for (int i = 0; scores && i < MOE_SCORE_COLUMNS && layouts[r->endpoint][i].write; i++) {
        writer w = {c, c->answer->service->vocab, &c->columns[i], r->neutral.top_logprobs};
        moe_bytes_puts(w.out, w.out->length ? "," : "");
        layouts[r->endpoint][i].write(&w, scores);
        c->answer->out.failed |= w.out->failed;
    }
}

void moe_write_scores(moe_choice *c)
{
    const moe_openai_request *r = &c->answer->request;
    moe_bytes *out = &c->answer->out;
    moe_bytes_puts(out, ",\"logprobs\":");
    if (r->neutral.top_logprobs == MOE_NO_LOGPROBS || (r->stream && !c->columns[0].length)) {
        moe_bytes_puts(out, "null");
        return;
    }
    for (int i = 0; i < MOE_SCORE_COLUMNS && layouts[r->endpoint][i].write; i++) {
        moe_bytes_puts(out, layouts[r->endpoint][i].lead);
        moe_bytes_move(out, &c->columns[i]);
    }
    moe_bytes_puts(out, "]}");
}
