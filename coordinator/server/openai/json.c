/* A completion as OpenAI's JSON, whole or in events. */
#include "coordinator/server/openai/answer.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

enum { CALL_ID_LENGTH = 9 }; /* Mistral's template takes nine letters and digits, and nothing else */

static bool is_chat(const moe_answer *a)
{
    return a->request.endpoint == MOE_API_CHAT;
}

static void name_call(const moe_choice *c, int call, char id[CALL_ID_LENGTH + 1])
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    uint64_t bits = XXH3_64bits_withSeed((int[]){c->index, call}, 2 * sizeof(int), c->answer->id);
    for (int i = 0; i < CALL_ID_LENGTH; i++, bits /= sizeof digits - 1)
        id[i] = digits[bits % (sizeof digits - 1)];
    id[CALL_ID_LENGTH] = '\0';
}

/* Leaves the array of choices open. */
static void write_head(moe_answer *a)
{
    bool stream = a->request.stream;
    const char *object = !is_chat(a) ? "text_completion" : stream ? "chat.completion.chunk" : "chat.completion";
    moe_bytes_printf(&a->out, "%s{\"id\":\"%scmpl-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%ld,\"model\":",
                     stream ? "data: " : "", is_chat(a) ? "chat" : "", a->id, object, a->created);
    moe_bytes_quote(&a->out, a->service->name, strlen(a->service->name));
    moe_bytes_puts(&a->out, ",\"choices\":[");
}

/* The choice's text, message or delta comes next. */
static void open_choice(const moe_choice *c)
{
    moe_answer *a = c->answer;
    if (a->request.stream)
        write_head(a);
    moe_bytes_printf(&a->out, "{\"index\":%d,\"%s\":", c->index,
                     !is_chat(a)         ? "text"
                     : a->request.stream ? "delta"
                                         : "message");
}

static void close_choice(moe_choice *c)
{
    moe_answer *a = c->answer;
    moe_write_scores(c);
    moe_bytes_printf(&a->out, ",\"finish_reason\":%s}", c->finish_reason);
    if (a->request.stream)
        moe_bytes_puts(&a->out, a->request.include_usage ? "],\"usage\":null}\n\n" : "]}\n\n");
}

/* The prompt, if it is echoed, and then `text`. */
static void write_text(const moe_choice *c, const json_t *text)
{
    moe_bytes whole = {0}, *out = &c->answer->out;
    moe_add_echo(c, &whole);
    moe_bytes_add(&whole, json_string_value(text), json_string_length(text));
    moe_bytes_quote(out, whole.data, whole.length);
    out->failed |= whole.failed;
    moe_bytes_free(&whole);
}

void moe_write_opening(moe_choice *c)
{
    if (!is_chat(c->answer) && !c->answer->request.echo)
        return;
    open_choice(c);
    if (is_chat(c->answer))
        moe_bytes_puts(&c->answer->out, "{\"role\":\"assistant\",\"content\":\"\"}");
    else
        write_text(c, NULL);
    close_choice(c);
}

static void write_chat_delta(const moe_choice *c, const moe_delta *d)
{
    moe_bytes *out = &c->answer->out;
    bool is_call = d->kind == MOE_DELTA_CALL || d->kind == MOE_DELTA_ARGUMENTS;
    if (is_call)
        moe_bytes_printf(out, "{\"tool_calls\":[{\"index\":%d,", d->call);
    else
        moe_bytes_puts(out, d->kind == MOE_DELTA_CONTENT ? "{\"content\":" : "{\"reasoning_content\":");
    if (d->kind == MOE_DELTA_CALL) {
        char id[CALL_ID_LENGTH + 1];
        name_call(c, d->call, id);
        moe_bytes_printf(out, "\"id\":\"%s\",\"type\":\"function\",\"function\":{\"arguments\":\"\",\"name\":", id);
    } else if (is_call) {
        moe_bytes_puts(out, "\"function\":{\"arguments\":");
    }
    moe_bytes_quote(out, d->text, d->length);
    moe_bytes_puts(out, is_call ? "}}]}" : "}");
}

void moe_write_delta(moe_choice *c, const moe_delta *delta)
{
    moe_answer *a = c->answer;
    open_choice(c);
    if (!delta)
        moe_bytes_puts(&a->out, is_chat(a) ? "{}" : "\"\"");
    else if (is_chat(a))
        write_chat_delta(c, delta);
    else
        moe_bytes_quote(&a->out, delta->text, delta->length);
    close_choice(c);
}

/* Closes the array of choices and the object around it. */
static void write_usage(moe_answer *a, const moe_gen_usage *u)
{
    moe_bytes_printf(&a->out,
                     "],\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,\"total_tokens\":%zu,"
                     "\"prompt_tokens_details\":{\"cached_tokens\":%zu}},\"timings\":{\"queue_s\":%.6f,"
                     "\"prefill_s\":%.6f,\"decode_s\":%.6f,\"drafted_tokens\":%d,\"accepted_tokens\":%d}}",
                     u->prompt_tokens, u->reply_tokens, u->prompt_tokens + u->reply_tokens, u->cached_tokens,
                     u->queue_s, u->prefill_s, u->decode_s, u->drafted, u->accepted);
}

void moe_write_closing(moe_answer *a, const moe_gen_usage *usage)
{
    if (a->request.include_usage) {
        write_head(a);
        write_usage(a, usage);
        moe_bytes_puts(&a->out, "\n\n");
    }
    moe_bytes_puts(&a->out, "data: [DONE]\n\n");
}

static void write_message(const moe_choice *c)
{
    moe_answer *a = c->answer;
    json_t *message = c->message, *call;
    a->out.failed |= json_object_set_new(message, "refusal", json_null()) != 0;
    size_t i;
    json_array_foreach (json_object_get(message, "tool_calls"), i, call) {
        char id[CALL_ID_LENGTH + 1];
        name_call(c, (int)i, id);
        a->out.failed |= json_object_set_new(call, "id", json_string(id)) != 0;
    }
    if (is_chat(a))
        moe_wire_dump(&a->out, json_incref(message));
    else
        write_text(c, json_object_get(message, "content"));
}

void moe_write_body(moe_answer *a, const moe_gen_usage *usage)
{
    write_head(a);
    for (moe_choice *c = a->choices; c < a->choices + a->n_choices; c++) {
        moe_bytes_puts(&a->out, c->index ? "," : "");
        open_choice(c);
        write_message(c);
        close_choice(c);
    }
    write_usage(a, usage);
}
