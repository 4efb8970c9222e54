#include "coordinator/cli/terminal/conversation.h"

#include "base/clock.h"
#include "coordinator/cli/io/input.h"
#include "coordinator/cli/io/output.h"
#include "coordinator/cli/terminal/interrupt.h"

#include <string.h>

moe_status moe_conversation_open(moe_conversation *c, moe_run *r, moe_error *err)
{
    const char *system = r->options->system;
    *c = (moe_conversation){.run = r, .messages = json_array()};
    MOE_TRY(moe_read_chat(r->options, r->gguf, r->vocab, &c->chat, err));
    return system ? moe_conversation_add_text(c, "system", system, strlen(system), err) : MOE_OK;
}

void moe_conversation_close(moe_conversation *c)
{
    moe_sequence_close(c->checkpoint);
    moe_tokens_free(&c->cached);
    json_decref(c->messages);
    moe_chat_close(c->chat);
}

moe_status moe_conversation_add(moe_conversation *c, json_t *message, moe_error *err)
{
    return json_array_append_new(c->messages, message) ? moe_fail(err, MOE_ENOMEM, "out of memory for the chat")
                                                       : MOE_OK;
}

moe_status moe_conversation_add_text(moe_conversation *c, const char *role, const char *text, size_t length,
                                     moe_error *err)
{
    return moe_conversation_add(c, json_pack("{ss so}", "role", role, "content", moe_json_text(text, length)), err);
}

void moe_conversation_drop_last(moe_conversation *c)
{
    json_array_remove(c->messages, json_array_size(c->messages) - 1);
}

void moe_conversation_clear(moe_conversation *c)
{
    while (json_array_size(c->messages) > (c->run->options->system ? 1 : 0))
        moe_conversation_drop_last(c);
}

static moe_status render(const moe_conversation *c, bool opens_answer, moe_prompt *out, moe_error *err)
{
    json_t *request = json_pack("{sO sb}", "messages", c->messages, "add_generation_prompt", opens_answer);
    if (!request)
        return moe_fail(err, MOE_ENOMEM, "out of memory for the chat");
    moe_error cause;
    moe_status st = moe_chat_render(c->chat, request, out, &cause);
    json_decref(request);
    if (st != MOE_OK)
        return moe_fail(err, st, "cannot apply the chat template: %s", cause.message);
    if (!c->run->options->special)
        return MOE_OK;
    out->tokens.count = 0;
    return moe_tokenize(c->run->vocab, out->text, out->length, MOE_TOKENIZE_BOS | MOE_TOKENIZE_SPECIAL, &out->tokens,
                        err);
}

moe_status moe_conversation_render(const moe_conversation *c, moe_prompt *out, moe_error *err)
{
    MOE_TRY(render(c, true, out, err));
    return out->tokens.count ? MOE_OK : moe_fail(err, MOE_EINPUT, "the chat template made an empty prompt");
}

/* The last token of a prompt is always fed, for its logits. */
static size_t reusable_length(const moe_tokens *prompt, const moe_tokens *other)
{
    size_t length = 0;
    while (length + 1 < prompt->count && length < other->count && prompt->ids[length] == other->ids[length])
        length++;
    return length;
}

static bool is_recurrent(const moe_conversation *c)
{
    return moe_cache_state_bytes(moe_runtime_cache(c->run->runtime)) > 0;
}

/* Goes back to `length` tokens, or to as many below that as the model's state allows. */
static moe_status wind_back(moe_conversation *c, size_t length, moe_error *err)
{
    moe_run *r = c->run;
    if (length == c->cached.count)
        return MOE_OK;
    if (!is_recurrent(c)) {
        moe_sequence_truncate(r->sequence, (int)length);
    } else {
        if (!c->checkpoint || (size_t)moe_sequence_length(c->checkpoint) > length) {
            moe_sequence_close(c->checkpoint);
            c->checkpoint = NULL;
            MOE_TRY(moe_sequence_open(moe_runtime_cache(r->runtime), &c->checkpoint, err));
        }
        MOE_TRY(moe_sequence_assign(r->sequence, c->checkpoint, err));
    }
    c->cached.count = moe_sequence_length(r->sequence);
    return MOE_OK;
}

static moe_status remember(moe_conversation *c, const int32_t *ids, size_t count, moe_error *err)
{
    for (size_t i = 0; i < count; i++)
        MOE_TRY(moe_tokens_push(&c->cached, ids[i], err));
    return MOE_OK;
}

static moe_status feed_until(moe_conversation *c, const moe_tokens *prompt, size_t end, moe_error *err)
{
    size_t batch = c->run->settings.batch;
    while (c->cached.count < end && !moe_interrupted()) {
        size_t start = c->cached.count, count = end - start < batch ? end - start : batch;
        MOE_TRY(moe_run_feed(c->run, prompt->ids + start, count, prompt->count - 1 - start, NULL, NULL, err));
        MOE_TRY(remember(c, prompt->ids + start, count, err));
    }
    return MOE_OK;
}

/* Templates write a past answer differently from one to come, most of all its reasoning. So the next prompt will
 * share with this one what comes before the answer's opening, and that is the place to return to. */
static moe_status feed_to_checkpoint(moe_conversation *c, const moe_tokens *prompt, moe_error *err)
{
    moe_prompt history = {0};
    moe_error ignored;
    size_t lasting = render(c, false, &history, &ignored) == MOE_OK ? reusable_length(prompt, &history.tokens) : 0;
    moe_prompt_free(&history);
    if (lasting < c->cached.count)
        return MOE_OK;
    MOE_TRY(feed_until(c, prompt, lasting, err));
    if (moe_interrupted())
        return MOE_OK;
    return c->checkpoint ? moe_sequence_assign(c->checkpoint, c->run->sequence, err)
                         : moe_sequence_fork(c->run->sequence, &c->checkpoint, err);
}

moe_status moe_conversation_answer(moe_conversation *c, const moe_tokens *prompt, moe_token_sink *sink, void *context,
                                   moe_answer *a, moe_error *err)
{
    uint64_t start = moe_now_ns();
    MOE_TRY(wind_back(c, reusable_length(prompt, &c->cached), err));
    a->n_reused = c->cached.count;
    if (is_recurrent(c))
        MOE_TRY(feed_to_checkpoint(c, prompt, err));
    MOE_TRY(feed_until(c, prompt, prompt->count, err));
    a->prefill_s = moe_seconds_since(start);
    if (c->cached.count < prompt->count) {
        a->n_prompt = c->cached.count;
        a->end = MOE_END_INTERRUPT;
        return MOE_OK;
    }
    MOE_TRY(moe_answer_decode(c->run, prompt, sink, context, a, err));
    return remember(c, a->tokens.ids, moe_sequence_length(c->run->sequence) - prompt->count, err);
}
