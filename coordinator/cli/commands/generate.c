/* `moerun MODEL`: answers one prompt, or hands over to the chat in the terminal. */
#include "base/clock.h"
#include "coordinator/cli/commands/commands.h"
#include "coordinator/cli/io/input.h"
#include "coordinator/cli/io/output.h"
#include "coordinator/cli/terminal/display.h"
#include "coordinator/cli/terminal/terminal.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct {
    moe_conversation conversation; /* has no `chat` if the prompt is continued as it is */
    moe_prompt prompt;
    moe_display display;
    moe_answer answer;
} generation;

static moe_status read_prompt(moe_run *r, generation *g, moe_error *err)
{
    const moe_options *o = r->options;
    moe_text text;
    MOE_TRY(moe_read_prompt(o, &text, err));
    if (!o->prompt && text.length && text.bytes[text.length - 1] == '\n')
        text.length--; /* the editor's or echo's, not the user's; llama.cpp drops it too */
    unsigned flags = MOE_TOKENIZE_BOS | (o->special ? MOE_TOKENIZE_SPECIAL : 0);
    moe_status st = g->conversation.chat
                        ? moe_conversation_add_text(&g->conversation, "user", text.bytes, text.length, err)
                        : moe_tokenize(r->vocab, text.bytes, text.length, flags, &g->prompt.tokens, err);
    free(text.bytes);
    MOE_TRY(st);
    if (g->conversation.chat && !text.length)
        return moe_fail(err, MOE_EINPUT, "the prompt is empty; give -p or -f, or start in a terminal to chat");
    if (g->conversation.chat)
        MOE_TRY(moe_conversation_render(&g->conversation, &g->prompt, err));
    if (!g->prompt.tokens.count)
        return moe_fail(err, MOE_EINPUT,
                        "the prompt is empty, and this model starts from no token of its own; give -p or -f");
    if (o->file && !text.length)
        r->settings.on_warning("the file of -f is empty, so the model starts from nothing");
    return moe_run_check_length(r, "the prompt", g->prompt.tokens.count, err);
}

static moe_status report_json(const moe_run *r, const generation *g, moe_error *err)
{
    const moe_answer *a = &g->answer;
    json_t *tokens = json_array(), *message = moe_reply_message(g->display.reply);
    for (size_t i = 0; i < a->tokens.count; i++)
        json_array_append_new(tokens, json_integer(a->tokens.ids[i]));
    json_t *timings =
        json_pack("{sf sI sf sf sI sf sf}", "load_s", r->load_s, "prefill_tokens", (json_int_t)a->n_prompt, "prefill_s",
                  a->prefill_s, "prefill_tok_s", moe_answer_prefill_rate(a), "decode_tokens", (json_int_t)a->n_decoded,
                  "decode_s", a->decode_s, "decode_tok_s", moe_answer_decode_rate(a));
    json_t *result =
        json_pack("{sO so ss so so}", "text", json_object_get(message, "content"), "tokens", tokens, "finish_reason",
                  a->end == MOE_END_STOP ? "stop" : "length", "timings", timings, "memory", moe_run_memory(r));
    json_decref(message);
    return moe_run_report(r, result, err);
}

static moe_status report(const moe_run *r, const generation *g, moe_error *err)
{
    fputs(isatty(STDERR_FILENO) || moe_output_is_shared() ? "\n" : "", stderr);
    moe_answer_print_speed(&g->answer);
    fprintf(stderr, "; %s, threads: %d, workers: %d\n", moe_isa_names[r->settings.isa], r->settings.threads,
            r->settings.workers);
    return moe_run_report(r, NULL, err);
}

static moe_status answer_once(moe_run *r, generation *g, moe_error *err)
{
    const moe_tokens *prompt = &g->prompt.tokens;
    bool json = r->options->json;
    MOE_TRY(read_prompt(r, g, err));
    /* A program that reads the answer gets all of it, with the markers that tell reasoning from the rest. */
    const moe_chat *styled = !json && isatty(STDOUT_FILENO) ? g->conversation.chat : NULL;
    MOE_TRY(moe_display_open(&g->display, r->vocab, styled, prompt, err));
    g->display.is_silent = json;
    MOE_TRY(moe_run_load(r, prompt->count, err));

    uint64_t start = moe_now_ns();
    MOE_TRY(moe_run_feed(r, prompt->ids, prompt->count, prompt->count - 1, NULL, NULL, err));
    g->answer.prefill_s = moe_seconds_since(start);
    MOE_TRY(moe_answer_decode(r, prompt, moe_display_token, &g->display, &g->answer, err));
    MOE_TRY(moe_display_finish(&g->display, err));
    return json ? report_json(r, g, err) : report(r, g, err);
}

static bool is_interactive(const moe_options *o)
{
    return !o->prompt && !o->file && !o->raw && !o->json && isatty(STDIN_FILENO);
}

static moe_status generate(moe_run *r, generation *g, moe_error *err)
{
    const moe_options *o = r->options;
    MOE_TRY(moe_run_open_vocab(r, err));
    /* A model without a template is most likely a base model, whose prompt is best left alone. */
    bool wants_turns =
        is_interactive(o) || o->system || o->template_file || moe_gguf_has(r->gguf, "tokenizer.chat_template");
    if (wants_turns && !o->raw) {
        MOE_TRY(moe_conversation_open(&g->conversation, r, err));
        if (moe_chat_is_fallback(g->conversation.chat))
            r->settings.on_warning(
                "the model has no chat template, so ChatML stands in; --chat-template-file gives one");
    }
    return is_interactive(o) ? moe_terminal_chat(&g->conversation, err) : answer_once(r, g, err);
}

static moe_status command(moe_run *r, moe_error *err)
{
    generation g = {0};
    moe_status st = generate(r, &g, err);
    moe_tokens_free(&g.answer.tokens);
    moe_reply_close(g.display.reply);
    moe_prompt_free(&g.prompt);
    moe_conversation_close(&g.conversation);
    return st;
}

moe_status moe_cmd_generate(const moe_options *o, moe_error *err)
{
    if (o->raw && (o->system || o->template_file))
        return moe_fail(err, MOE_EUSAGE, "%s has no effect with --raw; use one of them",
                        o->system ? "--system" : "--chat-template-file");
    return moe_run_command(o, command, err);
}
